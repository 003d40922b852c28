"""What a translator does around its model: splitting sentences, and keeping placeholders whole."""
