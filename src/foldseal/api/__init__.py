"""The public functions, which validate their arguments and call a pipeline."""
