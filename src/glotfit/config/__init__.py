"""Settings: their declarations and their files."""
