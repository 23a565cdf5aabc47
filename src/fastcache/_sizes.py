"""Limits and byte accounting that both cores share."""

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 256

# What an entry takes beside its body and strings: object headers, its slot and allocator slack.
ENTRY_OVERHEAD = 384
# The memo may take up to one part in this many of max_bytes.
MEMO_SHARE = 8
