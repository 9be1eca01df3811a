"""The SQLite file: its schema, its connection, and its table of requests."""
