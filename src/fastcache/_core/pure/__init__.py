"""The core in plain Python: the fallback, the oracle in tests, and the types of both."""
