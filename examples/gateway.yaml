upstream:
  url: http://127.0.0.1:11434  # any OpenAI-compatible server; the request's path is added to it
  api_key: unused

# For several hosts. Without it, the workers share gateway.db, or the `path` in cache_options.
# redis: redis://127.0.0.1:6379

cache:
  enabled: true
  ttl: 3600
  max_size: 100000

cache_options:  # any other option of AsyncLLMCache
  cache_streams: true

# Each caller's id and secret. With none listed, every request is refused.
keys: {}
# admin_key: a long random secret
