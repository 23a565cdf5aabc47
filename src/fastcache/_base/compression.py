"""LZ4, for streams. Their events repeat nearly all of their text, and JSON answers little."""

import cramjam

from .constants import MAX_BYTES

_MOST_RESTORED = 255  # bytes that one byte of LZ4 can stand for
_DAMAGED = "the compressed body is damaged"


def compress(body: bytes) -> bytes:
    """The body's size in four bytes, least first, and then one LZ4 block."""
    return bytes(cramjam.lz4.compress_block(body, store_size=True))


def restore(data: bytes) -> bytes:
    """Raise ValueError unless the data is whole. It is never given more room than the size limit."""
    restore_into(data, body := bytearray(restored_size(data)))
    return bytes(body)


def restored_size(data: bytes) -> int:
    size = int.from_bytes(data[:4], "little")
    if not 0 < size <= MAX_BYTES or size > _MOST_RESTORED * len(data):
        raise ValueError(_DAMAGED)
    return size


def restore_into(data: bytes, body: bytearray | memoryview) -> None:
    try:
        if cramjam.lz4.decompress_block_into(data, body) != len(body):
            raise ValueError(_DAMAGED)
    except cramjam.DecompressionError:
        raise ValueError(_DAMAGED) from None
