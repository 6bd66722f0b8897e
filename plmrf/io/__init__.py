"""Files: finding, decoding and writing them. Nothing here depends on random fields."""
