"""Files that a translator gives back in their own format. Each format's module changes only the texts."""
