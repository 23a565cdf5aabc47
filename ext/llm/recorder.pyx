"""The work that each chunk of a relayed response costs."""

cimport cython

from ..constants cimport CHUNK_OVERHEAD


@cython.final
cdef class Recorder:
    cdef list chunks
    cdef readonly Py_ssize_t count, size
    cdef public Py_ssize_t room

    def __cinit__(self):
        self.chunks = []

    cpdef bint add(self, chunk) except -1:
        cdef bytes data = chunk if type(chunk) is bytes else bytes(chunk)
        with cython.critical_section(self):
            if self.chunks is not None:
                if self.size + len(data) + CHUNK_OVERHEAD > self.room:
                    return False
                self.size += len(data) + CHUNK_OVERHEAD
                self.count += 1
                self.chunks.append(data)
        return True

    def close(self):
        with cython.critical_section(self):
            chunks, self.chunks = self.chunks, None
        return chunks or []


@cython.final
cdef class Tap:
    cdef object send, handle
    cdef public Recorder recorder

    def __cinit__(self, send, handle):
        self.send, self.handle = send, handle

    def __call__(self, message):
        cdef Recorder recorder = self.recorder
        if (
            recorder is not None and type(message) is dict and (<dict>message).get("more_body")
            and (<dict>message)["type"] == "http.response.body"
            and recorder.add((<dict>message).get("body", b""))
        ):
            return self.send(message)
        return self.handle(message)
