"""What every layer uses: constants, errors, checks, JSON, Python values, forks and counters."""
