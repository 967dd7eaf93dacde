"""Comparison of frozen files with the git history and index."""
