"""The in-memory table model: column roles, datasets, splits and the purge inequality."""
