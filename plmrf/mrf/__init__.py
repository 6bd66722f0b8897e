"""Lattices, random fields, and the linear maps from parameters to fields."""
