"""Estimators: from training data to θ and its standard errors."""
