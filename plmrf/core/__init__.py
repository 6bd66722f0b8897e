"""Errors, limits, array helpers and optimisers. Nothing here depends on images or random fields."""
