"""Feature analysis: duplicates, target leakage and preprocessing leakage."""
