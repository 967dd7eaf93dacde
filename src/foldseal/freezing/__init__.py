"""The `freeze` command: splitting a table and writing its artifact directory."""
