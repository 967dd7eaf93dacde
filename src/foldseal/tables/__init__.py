"""Conversion of files and frames to typed columns, including all separator and format handling."""
