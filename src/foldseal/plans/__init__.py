"""Building, validating, storing and exporting the folds that a policy defines over train."""
