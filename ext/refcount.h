/* CPython 3.12 and 3.13 raise a reference count with a 32-bit store and lower it with a 64-bit
 * load, which stalls the processor when the two are close, as they are all over Cython's output.
 * This is the equivalent full-width increment that those versions use on 32-bit machines.
 * Without it, a hit on a small request takes a fifth longer on 3.13.
 */
#include <Python.h>

#if PY_MINOR_VERSION >= 12 && PY_MINOR_VERSION <= 13 && !defined(Py_GIL_DISABLED) && !defined(Py_REF_DEBUG)
static inline void fc_incref(PyObject *object) {
    if (!_Py_IsImmortal(object)) object->ob_refcnt++;
}
#undef Py_INCREF
#define Py_INCREF(object) fc_incref((PyObject *)(object))
#endif
