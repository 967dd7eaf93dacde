"""Parsing column values as ids, labels, numbers and times."""
