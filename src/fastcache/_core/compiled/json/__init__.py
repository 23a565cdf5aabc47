"""Built from ext/json."""
