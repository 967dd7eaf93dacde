"""Leak detection for a split or folds created by another tool."""
