"""Pure functions from a dataset to folds.

A dataset with times is sorted by time. Random draws use only `RandomState`, whose streams are
stable across NumPy versions.
"""
