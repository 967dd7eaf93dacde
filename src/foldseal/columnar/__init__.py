"""NumPy and Arrow helpers, and the thread and process pools that run them."""
