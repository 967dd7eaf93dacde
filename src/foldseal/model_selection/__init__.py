"""The `Plan` that `load` returns: rows, cross-validation, predictions and estimates."""
