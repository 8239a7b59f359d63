"""The decorators for compiled loops. numba compiles them, and `compile_cache` keeps the code."""

import logging
import secrets
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import overload

from fannet import compile_cache
from fannet.compiling_aside import Order, hand_out, wait_for

Function = TypeVar("Function", bound=Callable[..., Any])

_NO_ALLOCATION = {"_nrt": False}
"""For a function that allocates nothing, and so need count no references to arrays.

This is the only private option of numba's that fannet uses.
"""

_one_at_a_time = threading.RLock()


class _ThisThread(threading.local):
    compiling: Any = None
    """The dispatcher that numba may compile."""
    orders: list[Order] | None = None
    """While `compile_aside` is looking: the kernels that it has found missing."""


_this_thread = _ThisThread()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached, releases the GIL and may allocate.

    It may use the constants and compiled functions of whatever its module imports. Each function
    keeps the arithmetic of its own folder.
    """
    return cast(Function, _Kernel(function, _options(function)))


def fixed_memory_kernel(function: Function) -> Function:
    """A `kernel` that, like an `inner` function, allocates nothing and counts no references."""
    return cast(Function, _Kernel(function, _options(function) | _NO_ALLOCATION))


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It can neither allocate nor return an array.

    In exchange its array views cost no reference counting, and it compiles faster.
    """
    _name_apart(function)
    _compile_calls(function, function, _options(function) | _NO_ALLOCATION)
    return function


def hot(function: Function) -> Function:
    """An `inner` function that is called so often that its code is put into each caller.

    A call copies every field of every array in a named tuple, which can cost more than the work.
    LLVM seldom inlines such a function unasked, since numba has by then unrolled its loops.
    """
    _name_apart(function)
    _compile_calls(function, function, _options(function) | _NO_ALLOCATION | {"forceinline": True})
    return function


def inlined(function: Function) -> Function:
    """An `inner` function with one caller, compiled as part of it and with its arithmetic.

    numba optimises all that a function calls over again, so each level of calls above large
    functions adds seconds to the first run.
    """
    return cast(Function, numba.njit(inline="always", **_options(function))(function))


def compile_aside(calls: Iterable[Callable[[], object]], jobs: int) -> None:
    """Have other processes compile the kernels that `calls` will soon need, if `jobs` allows any.

    Each call is run as far as its first kernel that is not in the cache, so it must be brief and
    safe to abandon. When that kernel is called in earnest, it waits for the other process.
    """
    if jobs < 2:
        return
    orders = _this_thread.orders = []
    try:
        for call in calls:
            with suppress(_NotCompiledError):
                call()
    finally:
        _this_thread.orders = None
    hand_out(orders, jobs - 1)


def _options(function: Callable[..., Any]) -> dict[str, Any]:
    """Arithmetic is as written, unless the module's package sets `REORDER_SUMS`.

    Reordered sums round differently in the run that compiles them than in later ones. NaN and
    infinity keep their meaning either way.
    """
    package = sys.modules.get(function.__module__.rpartition(".")[0])
    fastmath = getattr(package, "REORDER_SUMS", False) and {"reassoc", "contract", "nsz"}
    return {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": fastmath,
        "no_cfunc_wrapper": True,
        "forceinline": False,  # or a function would take this over from a `hot` caller
    }


def _compile_calls(callee: object, function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Make `callee` mean `function` in compiled code. One copy serves all constant arguments."""
    overload(callee, jit_options=options, strict=False)(lambda *given, **named: function)


def _name_apart(function: Callable[..., Any]) -> None:
    """Give a closure or a lambda a name that no other function has, in any process.

    numba makes a function's symbol of its name, its types and a count that starts again in every
    process. Two cached kernels could so hold namesakes with one symbol, and both run the first.
    """
    if not _has_own_name(function):
        function.__qualname__ += f"_{secrets.token_hex(8)}"


def _has_own_name(function: Callable[..., Any]) -> bool:
    return function.__qualname__.isidentifier()


class _NotCompiledError(Exception):
    """A kernel has no code in this process for the argument types `signature`."""

    def __init__(self, signature: tuple[Any, ...]) -> None:
        self.signature = signature


class _Kernel:
    """A compiled function that takes its code from the cache, for each new list of types."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        _name_apart(function)
        self._function = function
        # What a closure has captured is in no source file, so its code cannot be kept.
        self._folder = (
            compile_cache.folder_for(function.__module__) if _has_own_name(function) else None
        )
        self.dispatcher = numba.njit(**options)(function)
        _dispatchers.add(self.dispatcher)
        _compile_calls(self, function, options)

    def __call__(self, *given: Any, **named: Any) -> Any:
        try:
            return self.dispatcher(*given, **named)
        except _NotCompiledError as missing:
            signature = missing.signature
        self.compile(signature)
        return self.dispatcher(*given, **named)

    def __reduce__(self) -> str:
        """It is pickled by name, as a function is."""
        return self._function.__qualname__

    def compile(self, signature: tuple[Any, ...]) -> None:
        """Load the code for these argument types, or compile and save it."""
        name = self._function.__name__
        entry = self._folder and compile_cache.entry_for(self._folder, name, signature)
        if entry:
            if _this_thread.orders is not None and not entry.exists():
                _this_thread.orders.append(Order(self._function.__module__, name, signature, entry))
                raise _NotCompiledError(signature)
            wait_for(entry)
        with _one_at_a_time:
            _this_thread.compiling = self.dispatcher
            try:
                self._load_or_compile(signature, entry)
            finally:
                _this_thread.compiling = None

    def _load_or_compile(self, signature: tuple[Any, ...], entry: Path | None) -> None:
        if entry and signature not in self.dispatcher.signatures:
            try:
                compile_cache.load_or_save(self.dispatcher, signature, entry)
            except OSError:
                _warn_once(
                    f"{entry.parents[1]}: cannot be written, so the next run compiles again. "
                    "Make room there, or set FANNET_CACHE_DIR to another folder."
                )
        # This does nothing if the code is there by now. numba keeps code that it fails to save.
        with suppress(OSError):
            self.dispatcher.compile(signature)


class _CompileListener(event.Listener):
    """Stops numba before it compiles a kernel of its own accord, so that the cache comes first."""

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if dispatcher is _this_thread.compiling:
            _warn_once("Compiling the loops that this job needs. They are kept for later runs.")
        elif dispatcher in _dispatchers:
            raise _NotCompiledError(tuple(started.data["args"]))

    def on_end(self, ended: Any) -> None:
        pass


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("fannet").warning(message)


_dispatchers: set[Any] = set()
event.register("numba:compile", _CompileListener())
