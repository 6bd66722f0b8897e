"""Sums over all images of a field, by variable elimination or tensor-network contraction."""
