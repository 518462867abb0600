"""How kernels are compiled.

numba checks its cache against the kernel's own file only, so a kernel shares a file with all that it calls, or else is
marked with `lanes.keyed`.
"""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered and fused, which lets loops vectorise; infinities and NaN keep their meaning.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first use, release the GIL while it runs, and cache it on disk."""
    options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return numba.njit(**options)(function)
