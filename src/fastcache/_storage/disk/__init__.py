"""A SQLite file as a second tier. docs/disk.md describes it."""
