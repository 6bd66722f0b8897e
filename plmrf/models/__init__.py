"""Distributions over images, the public `Model`, and the model file."""
