"""Work on many unit vectors: their cache, nearest neighbours, mining and near-duplicates. No torch."""
