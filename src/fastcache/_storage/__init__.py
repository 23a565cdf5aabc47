"""Memory and one second tier, as one store of entries."""
