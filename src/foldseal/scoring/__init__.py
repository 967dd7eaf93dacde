"""Scoring of predictions: metrics, their uncertainty, and the write-once test record."""
