"""The Redis tier. docs/redis.md describes its formats and its behaviour under failure."""
