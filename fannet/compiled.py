"""The decorators for compiled loops, and their cache on disk.

All of fannet's use of numba's private API is in this file. `tests/test_compiled.py` tries each
piece, and `pyproject.toml` allows no release of numba later than the last one tried.
"""

import hashlib
import itertools
import logging
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, EnumMeta
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import event, serialize
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.types.functions import BaseFunction
from numba.extending import is_jitted

from fannet.compiling_aside import Order, hand_out, wait_for
from fannet.errors import InputError
from fannet.files import cache_folder, write_file

Function = TypeVar("Function", bound=Callable[..., Any])

_loaded_sources: dict[str, str] = {}
"""Each module's digest at its import. By the first call, an upgrade may have replaced the file."""

_only_looking = ContextVar("only_looking", default=False)
"""Whether a kernel that is not in the cache raises `_NotCompiledError`, rather than compile."""

_signatures: dict[tuple[Any, ...], Any] = {}
"""What `_remembering_signatures` has seen."""


def _reorders_sums(module: str) -> bool:
    """Arithmetic is as written, unless the module's package sets `REORDER_SUMS`.

    Reordered sums round differently in the run that compiles them than in later ones. NaN and
    infinity keep their meaning either way.
    """
    return getattr(sys.modules.get(module.rpartition(".")[0]), "REORDER_SUMS", False)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    _loaded_sources[function.__module__] = _source_digest(function.__module__)
    fastmath = _reorders_sums(function.__module__) and {"reassoc", "contract", "nsz"}
    return numba.njit(
        nogil=True, no_cfunc_wrapper=True, error_model="numpy", fastmath=fastmath, **options
    )(function)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached, releases the GIL and may allocate.

    It may use the constants, kernels and `inner` functions of any folder. Each function keeps the
    arithmetic of its own folder.
    """
    dispatcher = _compile(function, pipeline_class=_KernelCompiler)
    dispatcher._cache = _DiskCache(dispatcher)
    return cast(Function, dispatcher)


def fixed_memory_kernel(function: Function) -> Function:
    """A `kernel` that, like an `inner` function, allocates nothing and counts no references."""
    dispatcher = _compile(function, _nrt=False, pipeline_class=_KernelCompiler)
    dispatcher._cache = _DiskCache(dispatcher)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It can neither allocate nor return an array.

    In exchange its array views cost no reference counting, and it compiles faster.
    """
    dispatcher = _compile(
        function, _nrt=False, no_cpython_wrapper=True, pipeline_class=_InnerCompiler
    )
    # One compiled copy serves every caller, whatever constants it passes.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: resolve(
        tuple(map(numba.types.unliteral, given)), named
    )
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """An `inner` function with one caller, compiled as part of it and with its arithmetic.

    numba optimises all that a function calls over again, so each level of calls above large
    functions adds seconds to the first run.
    """
    return cast(Function, _compile(function, inline="always"))


def compile_aside(calls: Iterable[Callable[[], object]], jobs: int) -> None:
    """Have other processes compile the kernels that `calls` will soon need, if `jobs` allows any.

    Each call is run as far as its first kernel that is not in the cache, so it must be brief and
    safe to abandon. When that kernel is called in earnest, it waits for the other process.
    """
    if jobs < 2:
        return
    orders, looking = [], _only_looking.set(True)
    try:
        for call in calls:
            try:
                call()
            except _NotCompiledError as missing:
                orders.append(missing.args[0])
    finally:
        _only_looking.reset(looking)
    hand_out(orders, jobs - 1)


class _NotCompiledError(Exception):
    """Its argument is the `Order` for a kernel."""


class _InnerLibrary(JITCodeLibrary):
    """An `inner` function's code, which is only ever linked into a kernel and optimised there.

    numba would link in all that it calls, optimise that, and make machine code that nothing runs.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        # numba goes on to store the function's environment in a global, so that much must exist.
        names = [own.name for own in self._final_module.global_variables if "NumbaEnv" in own.name]
        stub = llvm.parse_assembly(
            "".join(f'@"{name}" = common global ptr null\n' for name in names)
        )
        self._codegen._add_module(stub)
        self._codegen._engine.finalize_object()
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """With all that it calls. Only a function that a kernel calls itself is asked for that."""
        self._ensure_finalized()
        module = self._final_module.clone()
        for library in _callers_first(self)[1:]:
            module.link_in(JITCodeLibrary._get_module_for_linking(library), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        return module


def _callers_first(root: Any) -> list[Any]:
    """The libraries under `root`, in the order to link: LLVM drops what nothing has yet called."""
    finished: dict[Any, None] = {}

    def visit(library: Any) -> None:
        if library not in finished:
            if isinstance(library, _InnerLibrary):  # any other already holds what it calls
                for called in library._linking_libraries:
                    visit(called)
            finished[library] = None

    visit(root)
    return list(reversed(finished))


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        with _remembering_signatures():
            return super().compile_extra(function)


@contextmanager
def _remembering_signatures() -> Iterator[None]:
    """Type an operator once for each list of argument types, while numba's compiler lock is held.

    numba tries dozens of definitions at every `+` and `[]`, on every pass. A definition made with
    `@overload` is not remembered, since it is compiled anew for each caller's arithmetic.
    """
    resolve = BaseFunction.get_call_type

    def remembered(function: Any, context: Any, given: Any, named: Any) -> Any:
        key = function, context, tuple(given), tuple(named.items())
        if (signature := _signatures.get(key)) is None:
            signature = resolve(function, context, given, named)
            if function.get_impl_key(signature) is function.typing_key:
                _signatures[key] = signature
        return signature

    BaseFunction.get_call_type = remembered
    try:
        yield
    finally:
        BaseFunction.get_call_type = resolve


class _InnerCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _InnerLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _DiskCache(NullCache):
    """A file for each kernel and signature: a checksum, and then the machine code.

    numba's own cache notices a change only in the kernel's file, runs damaged code, and fails on
    a full disk. Here a file is named after all that went into it, and any doubt means compiling.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._folder = cache_folder().absolute() / "compiled"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context.codegen())
        if _only_looking.get() and not path.exists():
            dispatcher = self._dispatcher
            raise _NotCompiledError(
                Order(dispatcher.__module__, dispatcher.__name__, signature, path)
            )
        wait_for(path)
        try:
            checksum, _, code = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(path, code):
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses of this process
            return
        path = self._path(signature, compiled.codegen)
        code = serialize.dumps(compiled._reduce())
        try:
            write_file(path, _checksum(path, code) + b"\n" + code, public=True)
        except InputError:
            _warn_once(
                f"{self._folder}: cannot be written, so the next run compiles again. "
                "Make room there, or set FANNET_CACHE_DIR to another folder."
            )

    def _path(self, signature: Any, codegen: Any) -> Path:
        dispatcher = self._dispatcher
        tools = (sys.version, numba.__version__, np.__version__, codegen.magic_tuple())
        dependencies = _Dependencies(dispatcher.__module__)
        own = dependencies.describe((dispatcher, signature))
        key = repr((tools, own, signature, sorted(dependencies.modules.items())))
        return self._folder / f"{dispatcher.__name__}-{_digest(key.encode())[:32]}.bin"


class _Dependencies:
    """What numba may build into a kernel: the source and the globals of the `modules` it reaches.

    A module is reached when it, or a function of it, is a global of a reached module. Constants
    count by value and named tuples by their fields, wherever they were defined.
    """

    def __init__(self, module: str) -> None:
        self._packages = {"fannet", module.partition(".")[0]}
        self.modules: dict[str, object] = {__name__: _loaded_sources[__name__]}

    def describe(self, value: Any) -> object:
        """Plain data, the same in every process, that changes when `value` does."""
        if isinstance(value, np.ndarray | np.generic):
            return str(value.dtype), value.shape, _digest(value.tobytes())
        if isinstance(value, Enum):
            return self.describe((type(value), value.name))
        if isinstance(value, EnumMeta):
            members: dict[str, Enum] = dict(value.__members__)
            return self.describe({name: member.value for name, member in members.items()})
        if isinstance(value, numba.types.BaseTuple):
            return self.describe((getattr(value, "instance_class", None), *value))
        if isinstance(value, int | float | complex | str | bytes | np.dtype | numba.types.Type):
            return repr(value)
        if isinstance(value, dict):
            return self.describe(list(value.items()))
        if isinstance(value, tuple | list):
            return [self.describe(item) for item in (type(value), *value)]
        if isinstance(value, ModuleType):
            return self._reach(value.__name__)
        module, name = str(getattr(value, "__module__", "")), getattr(value, "__name__", None)
        if isinstance(value, type) and issubclass(value, tuple):
            fields = [getattr(value, part, None) for part in ("_fields", "_field_defaults")]
            return module, name, self.describe(fields)
        if is_jitted(value):
            line, cells = value.py_func.__code__.co_firstlineno, value.py_func.__closure__ or ()
            captured = self.describe([cell.cell_contents for cell in cells])
            return self._reach(module), name, line, captured
        return self._reach(module), name

    def _reach(self, module: str) -> str:
        if module.partition(".")[0] in self._packages and module not in self.modules:
            self.modules[module] = None  # modules may refer to each other
            members = vars(sys.modules[module]).items()
            names = {name: value for name, value in members if not name.startswith("__")}
            source = _loaded_sources.get(module) or _source_digest(module)
            self.modules[module] = source, _reorders_sums(module), self.describe(names)
        return module


def _source_digest(module: str) -> str:
    path = getattr(sys.modules[module], "__file__", None)
    return _digest(Path(path).read_bytes()) if path else ""


def _checksum(path: Path, code: bytes) -> bytes:
    """It covers the name too, so that one kernel's code never passes for another's."""
    return _digest(path.name.encode() + code).encode()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("fannet").warning(message)


class _CompileNotice(event.Listener):
    """Tells the user, once, why the first run is slow."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("fannet."):
            _warn_once("Compiling fannet's loops for this machine. Later runs start at once.")

    def on_end(self, ended: Any) -> None:
        pass


def _number_functions_apart() -> None:
    """Give this process's compiled functions symbols that no other process uses.

    numba tells functions of one name apart by a counter that starts at 1 in every process. Cached
    kernels from two processes could then share a symbol, and one would run the other's function.
    """
    FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


_number_functions_apart()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_number_functions_apart)
_loaded_sources[__name__] = _source_digest(__name__)
event.register("numba:compile", _CompileNotice())
