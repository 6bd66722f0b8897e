"""The decorators that compile kernels, and the notice that precedes the first compilation."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from plmrf.core.errors import emit_warning

# Reassociation lets LLVM vectorise sums. The flags that assume finite values are left out.
_OPTIONS: frozendict[str, Any] = frozendict(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})

# Numba invalidates a cached kernel only when the kernel's own file changes, but callees live in other files.
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use. The cache is beside the source or, if that is read-only, in the user's cache directory."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No cache directory is writable.
        return numba.njit(**_OPTIONS)(function)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate, so it needs no reference counting."""
    return numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
        function
    )


@cache
def _warn_compiling() -> None:
    emit_warning("Compiling the numerical kernels. This takes a few seconds, and the result is cached.")


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith(__package__):
            _warn_compiling()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
