"""Samples, marginals and log Z of a random field. Nothing here depends on data, files or models."""
