"""LZ4, for streams. Their events repeat nearly all of their text, and JSON answers little."""

import cramjam

from .constants import MAX_BYTES

_MOST_RESTORED = 255  # bytes that one byte of LZ4 can stand for


def compress(body: bytes) -> bytes:
    """The body's size in four bytes, least first, and then one LZ4 block."""
    return bytes(cramjam.lz4.compress_block(body, store_size=True))


def restore(data: bytes) -> bytes:
    """Raise ValueError unless the data is whole. It is never given more room than the size limit."""
    size = int.from_bytes(data[:4], "little")
    try:
        if size <= min(MAX_BYTES, _MOST_RESTORED * len(data)):
            body = bytes(cramjam.lz4.decompress_block(data))
            if len(body) == size:
                return body
    except cramjam.DecompressionError:
        pass
    raise ValueError("the compressed body is damaged")
