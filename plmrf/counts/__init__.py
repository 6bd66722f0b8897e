"""From batches to the statistics that estimators need: design matrices and sufficient statistics."""
