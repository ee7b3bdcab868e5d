"""One reader of rows for each file format."""
