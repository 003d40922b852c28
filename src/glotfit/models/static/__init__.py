"""Static models: a vector and a weight for each token, and a small head on their weighted mean."""
