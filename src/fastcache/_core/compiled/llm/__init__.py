"""Built from ext/llm."""
