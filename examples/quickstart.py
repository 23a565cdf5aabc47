"""A miss, a hit and a bypass, with no server and no API key."""

import json
from typing import Any

import fastcache


def call_provider(request: dict[str, Any]) -> dict[str, Any]:
    """Stands in for `client.chat.completions.create(**request)`."""
    print("  (the provider is called)")
    return {
        "choices": [
            {"finish_reason": "stop", "message": {"role": "assistant", "content": "Paris"}}
        ],
        "usage": {"prompt_tokens": 14, "completion_tokens": 2, "total_tokens": 16},
    }


cache = fastcache.LLMCache()
question = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Capital of France?"}]}

print("core:", "compiled" if fastcache.COMPILED else "pure Python")
for temperature in (0, 0, 0.8):
    print(f"temperature {temperature}")
    request = {**question, "temperature": temperature}
    found = cache.fetch("chat", request, call_provider, scope="api_key:42")
    answer = found.json()["choices"][0]["message"]["content"]
    print(f"  {found.status}{f' ({found.reason})' if found.reason else ''}: {answer}")

shown = ("hits", "misses", "bypasses", "hit_rate", "tokens_saved", "entries", "bytes")
print("stats:", json.dumps({name: cache.stats()[name] for name in shown}))
