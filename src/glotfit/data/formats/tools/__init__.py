"""The exports of labelling tools. Each reader takes the table of a JSON, CSV or Parquet file."""
