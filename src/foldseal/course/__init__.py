"""Course compatibility: its column layout, contract, environment variables and plan format 1."""
