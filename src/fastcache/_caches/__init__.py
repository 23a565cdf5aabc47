"""The public caches, and a miss's way to a stored answer."""
