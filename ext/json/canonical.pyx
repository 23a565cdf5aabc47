"""The public canonical JSON functions."""

from libc.stdint cimport uint8_t

from .packer cimport pack
from .parser cimport as_bytes, read
from .workspace cimport Workspace, borrow, give_back
from .serializer cimport write


def canonical_json(value):
    """Return a Python value as canonical JSON."""
    cdef Workspace work = borrow()
    cdef bint may_repeat = False
    try:
        pack(&work.tape, work.tape.start, value, NULL, &may_repeat)
        return written(work)
    finally:
        give_back(work)


def canonicalize(text):
    """Return JSON text, bytes-like or str, as canonical JSON."""
    cdef Workspace work = borrow()
    try:
        read(&work.tape, work.tape.start, as_bytes(text))
        return written(work)
    finally:
        give_back(work)


cdef bytes written(Workspace work):
    cdef uint8_t* end = write(work, work.text.start, work.tape.start, 0, NULL)
    return work.text.start[:end - work.text.start]
