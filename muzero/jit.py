"""The decorators that compile and cache every numba function in the package."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import FunctionCache
from numba.extending import overload_method

StructuredRecord = Any  # one element of a structured array; kernels read its fields as attributes

_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


@functools.cache
def _get_cache_directory(package_directory: Path) -> str:
    # numba invalidates its cache only when a kernel's own file changes, so the directory's name is a hash of
    # every source file that a kernel of this package can call.
    sources = [*sorted(package_directory.glob("*.py")), Path(__file__), Path(__file__).with_name("rng.py")]
    if "baselines" in package_directory.parts[-2:]:
        root = Path(__file__).parent
        sources += sorted([*root.glob("envs/go/*.py"), *root.glob("baselines/*.py")])
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return str(Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("muzero")) / digest[:16])


class _CorruptionTolerantCache(FunctionCache):
    """A cache that recompiles when a cache file is corrupt, where numba's default cache raises an exception."""

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling can raise any exception
            self.flush()
            return None


def kernel(function: Callable[..., Any], **options: object) -> Callable[..., Any]:
    """Compile `function` with numba, passing on `options`, and cache it on disk.

    The kernel releases the GIL. It is compiled without numba's runtime, so any allocation is a compile error.
    """
    compiled = numba.njit(**_JIT_OPTIONS, **options)(function)
    cache_directory = _get_cache_directory(Path(inspect.getfile(function)).parent)
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = cache_directory
    with contextlib.suppress(RuntimeError):  # without a writable directory, every process compiles
        compiled._cache = _CorruptionTolerantCache(function)
    numba.config.CACHE_DIR = previous_directory
    return compiled


reordering_kernel = functools.partial(kernel, fastmath={"reassoc", "nsz"})  # may add floats in any order


def register_compiled_method(resolver: Callable[..., object]) -> None:
    """Let kernels call a method on any NamedTuple.

    `resolver` has the method's name and parameters. It receives their numba types, and returns the implementation.
    """
    overload_method(numba.types.BaseNamedTuple, resolver.__name__, jit_options=_JIT_OPTIONS, strict=False)(resolver)
