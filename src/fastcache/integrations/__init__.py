"""ASGI middleware, SDK transports, an admin app and Prometheus metrics."""
