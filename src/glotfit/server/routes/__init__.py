"""The protocols. Each file's `add_routes` adds those of its routes that the model can answer."""
