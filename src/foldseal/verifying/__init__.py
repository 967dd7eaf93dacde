"""The `verify` and `folds` commands: auditing frozen directories."""
