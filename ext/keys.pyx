"""A request's key, and the bypass rules that the request alone decides."""

cimport cython
from cpython.unicode cimport PyUnicode_1BYTE_DATA, PyUnicode_New
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, strlen

from .lookup cimport Plan, new_plan
from .matcher cimport Matcher, matches, member
from .names cimport Names
from .packer cimport pack
from .reader cimport as_bytes, is_text, read
from .tape cimport OBJECT, Node, is_string, tag_of
from .workspace cimport Workspace, borrow, give_back
from .writer cimport CHECK_NAMES, KEEP_PROPERTIES, string_of, write

from fastcache import _apis
from fastcache._caller import scope_of
from fastcache._errors import NOT_AN_OBJECT
from fastcache._options import Options

cdef tuple KINDS = _apis.KINDS
cdef tuple HEADS = tuple([f'{{"kind":"{kind}","request":'.encode() for kind in KINDS])
cdef tuple MODELS = tuple([api.models for api in _apis.APIS.values()])
cdef int EMBED = KINDS.index("embed")
cdef Matcher STREAMED = Matcher(_apis.STREAMED)
cdef bytes HEX = bytes(range(256)).hex().encode()


cdef int api_index(kind) except -1:
    cdef int i
    for i in range(len(KINDS)):
        if KINDS[i] is kind:
            return i
    return KINDS.index(_apis.api_of(kind).kind)


cdef inline uint8_t* put(uint8_t* out, const char* text) noexcept:
    memcpy(out, text, strlen(text))
    return out + strlen(text)


@cython.final
cdef class Planner:
    def __cinit__(self, options):
        self.rules = tuple([
            tuple([(reason, Matcher(pattern)) for reason, pattern in options.rules(api)])
            for api in _apis.APIS.values()
        ])
        self.dropped = Names(options.dropped)
        self.stripped = Names(options.stripped(False))
        self.stripped_from_streams = Names(options.stripped(True))
        self.cache_streams, self.share_embeddings = options.cache_streams, options.share_embeddings

    cdef bytes load(self, Workspace work, Loaded* loaded, request, vary):
        """Pack vary and a Python request. A request that is text is returned, still unread."""
        cdef uint8_t* end = work.tape.start
        cdef bytes text = None
        loaded.may_repeat = False
        if vary is not None:
            end = pack(&work.tape, end, vary, None, &loaded.may_repeat)
        loaded.vary_size = end - work.tape.start
        if is_text(request):
            text = as_bytes(request)
        else:
            end = pack(&work.tape, end, request, self.dropped, &loaded.may_repeat)
        loaded.size = end - work.tape.start
        return text

    cdef int decide(self, Workspace work, Loaded* loaded, bytes text, Plan plan) except -1:
        """Fill in the plan but for its key, and leave the document to hash in the workspace."""
        cdef uint8_t* out = work.tape.start + loaded.size
        cdef int flags = KEEP_PROPERTIES
        if text is not None:
            out = read(&work.tape, out, text)
        if text is not None or loaded.may_repeat:
            flags |= CHECK_NAMES
        cdef size_t scope_at = out - work.tape.start
        cdef bint shared = self.share_embeddings and plan.api == EMBED
        pack(&work.tape, out, None if shared else plan.scope, None, &loaded.may_repeat)

        cdef Node root = work.tape.start + loaded.vary_size
        if tag_of(root) != OBJECT:
            raise ValueError(NOT_AN_OBJECT)
        cdef Node overrides = member(root, b"extra_body")
        if overrides != NULL and tag_of(overrides) != OBJECT:
            overrides = NULL
        plan.stream = matches(STREAMED, root, overrides)

        cdef bint keep_stream = plan.stream and self.cache_streams
        out = put(work.text.start, <bytes>HEADS[plan.api])
        out = write(work, out, root, flags, self.stripped_from_streams if keep_stream else self.stripped)
        out = write(work, put(out, b',"scope":'), work.tape.start + scope_at, flags, None)
        if loaded.vary_size:
            out = write(work, put(out, b',"vary":'), work.tape.start, flags, None)
        work.text_size = put(out, b"}") - work.text.start

        cdef Node model = member(overrides, b"model")
        if model == NULL:
            model = member(root, b"model")
        name = string_of(model) if model != NULL and is_string(model) else None
        plan.model, plan.prefix, searches = <tuple>MODELS[plan.api][name]
        for rule in <tuple>self.rules[plan.api]:
            reason = (<tuple>rule)[0]
            if matches(<Matcher>(<tuple>rule)[1], root, overrides) or searches and reason == "stateful":
                plan.reason = <str>reason
                break
        return 0

    cdef str key(self, Workspace work, Plan plan):
        cdef bytes digest = work.sha256(work.text.start, work.text_size)
        cdef Py_ssize_t i, size = len(plan.prefix)
        cdef str key = PyUnicode_New(size + 64, 127)
        cdef uint8_t* out = PyUnicode_1BYTE_DATA(key)
        cdef const uint8_t* data = digest
        cdef const char* pairs = HEX
        memcpy(out, PyUnicode_1BYTE_DATA(plan.prefix), size)
        for i in range(32):
            memcpy(out + size + 2 * i, pairs + 2 * data[i], 2)
        return key

    cdef str key_of(self, kind, request, scope, vary):
        cdef Plan plan = new_plan(api_index(kind), scope if type(scope) is str and scope else scope_of(scope))
        cdef Workspace work = borrow()
        cdef Loaded loaded
        try:
            self.decide(work, &loaded, self.load(work, &loaded, request, vary), plan)
            return self.key(work, plan)
        finally:
            give_back(work)


cdef Planner DEFAULTS = Planner(Options())


def request_key(kind, request, *, scope, vary=None):
    """Return the key of a request, given as JSON text or as a Python value."""
    return DEFAULTS.key_of(kind, request, scope, vary)
