"""Memory settings for a process that mcphost owns: the service or a plugin's, but no embedding application."""

import ctypes
import gc
import platform

_YOUNG_OBJECTS = 20_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_free_memory() -> None:
    """By itself glibc gives back only the top of its heap, so one small object can pin many large messages' pages."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def tune_memory() -> None:
    """Call it once the imports are done."""
    gc.freeze()  # Imported objects are never garbage, and scanning them would copy the pages that forks share.
    gc.set_threshold(_YOUNG_OBJECTS)  # At Python's default of 700, every batch of calls in flight is scanned.
    if _GLIBC:
        # By default a large message's buffers go back to the kernel, and getting them again costs as much as the call.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 8 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
