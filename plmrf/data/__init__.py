"""From decoded arrays to batches of binary images. Nothing here depends on random fields."""
