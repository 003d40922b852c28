"""Each module's `add_routes` adds those of its routes that some served model can answer."""
