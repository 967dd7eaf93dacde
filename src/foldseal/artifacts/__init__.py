"""The files of a frozen directory: their names, schemas and write-once storage."""
