"""Built from ext/map."""
