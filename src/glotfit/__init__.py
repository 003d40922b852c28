"""Train multilingual text models from the files you already have."""
