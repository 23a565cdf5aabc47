"""Limits and byte accounting that both cores share."""

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 256
# What the responses that a process is recording may hold together.
MAX_RECORDED_BYTES = 128 * 1024 * 1024

# What an entry takes beside its body and strings: object headers and its slot.
ENTRY_OVERHEAD = 320
# Bodies of mixed sizes leave gaps in the heap, so each is charged one part in this many more.
SLACK_SHARE = 4
# The memo may take up to one part in this many of max_bytes.
MEMO_SHARE = 8
