"""Builds the compiled core. Everything else is in pyproject.toml.

FASTCACHE_PURE=1       build no extension
FASTCACHE_PORTABLE=1   use no vector instructions
FASTCACHE_SANITIZE=1   build with AddressSanitizer and UBSan
"""

import os
import runpy
import shutil
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup


def switch(name: str) -> bool:
    return os.environ.get(f"FASTCACHE_{name}", "0") not in ("", "0")


def write_constants(path: Path) -> None:
    """Both cores take their constants from one Python file."""
    shared = runpy.run_path("src/fastcache/_base/constants.py")
    values = {name: value for name, value in shared.items() if type(value) is int}
    values |= {each.name: each.value for each in (*shared["Op"], *shared["Action"])}
    text = "cdef enum:\n" + "".join(f"    {name} = {value}\n" for name, value in values.items())
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def extensions() -> list[Extension]:
    from Cython.Build import cythonize

    # Cython finds a cimport by its package path, so the sources are staged under that path.
    root = Path("build", "cython")
    staged = shutil.copytree("ext", root / "fastcache" / "_core" / "compiled", dirs_exist_ok=True)
    for package in root.glob("fastcache/**/"):
        (package / "__init__.py").touch()
    write_constants(staged / "constants.pxd")
    flags = [] if sys.platform == "win32" else ["-O3", "-g0"]
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1"]
    sanitize.append("-fno-sanitize=pointer-overflow")  # Cython's own call wrappers add 0 to NULL
    link_flags = sanitize if switch("SANITIZE") else []
    modules = [
        Extension(
            ".".join(source.relative_to(root).with_suffix("").parts),
            [source.as_posix()],
            include_dirs=["ext"],
            depends=[header.as_posix() for header in Path("ext").glob("*.h")],
            define_macros=[("FASTCACHE_PORTABLE", "1")] if switch("PORTABLE") else [],
            extra_compile_args=flags + link_flags,
            extra_link_args=link_flags,
        )
        for source in sorted(staged.rglob("*.pyx"))
    ]
    directives = {
        "language_level": 3,
        "freethreading_compatible": True,
        "boundscheck": False,
        "wraparound": False,
        "cdivision": True,
        "auto_pickle": False,
        "binding": False,
        "embedsignature": True,
        "embedsignature.format": "clinic",
    }
    modules = cythonize(modules, include_path=[str(root)], compiler_directives=directives)
    for module in modules:
        module.optional = True  # without a compiler the fallback is installed, and says so
    return modules


# Neither orjson nor hiredis runs without the GIL, and no environment marker can say so.
WITH_GIL = [] if sysconfig.get_config_var("Py_GIL_DISABLED") else ["orjson>=3.10", "hiredis>=3.2"]

setup(
    ext_modules=[] if switch("PURE") else extensions(),
    install_requires=["cramjam>=2.11", "xxhash>=3.6", "redis>=5.2", *WITH_GIL],
    # Objects built under other switches must not be reused.
    options={"build_ext": {"parallel": os.cpu_count(), "force": True}},
)
