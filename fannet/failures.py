"""Describing an unexpected exception without its message, which may quote a patient's values."""

import traceback


def cause(error: BaseException) -> str:
    """The kind of `error`, with its message only if that is about the machine and not the data."""
    kind = type(error).__name__
    if isinstance(error, OSError | ImportError | MemoryError) and str(error):
        return f"{kind}: {error}"
    return kind


def trace(error: BaseException) -> str:
    """The lines of source that led to `error`, and then its `cause`."""
    return "".join(traceback.format_tb(error.__traceback__)) + cause(error)
