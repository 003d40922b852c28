"""Tagging: entities, slots and parts of speech, as spans in the characters of a text.

`predictor.py` answers. A transformer reads `pieces.py` and an LSTM `features.py`, on torch (`transformer.py`,
`lstm.py`) or on ONNX Runtime (`onnx_backend.py`). `decoding.py` turns the logits of either into spans.

`builder.py` makes rows of a file, whose tags `spellings.py` reads, and whose spans `span_cells.py` and
`offsets.py` do.
"""
