"""The compile cache, and each private API of numba that `fannet.compiled` rests on."""

import importlib
import operator
import os
import subprocess
import sys
import uuid
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba.core.types.functions import BaseFunction

from fannet import compiling_aside
from fannet.compiled import compile_aside, inner, kernel

SOURCES = {
    "settings.py": """
from typing import NamedTuple
import numpy as np
GAIN = 2
TABLE = np.array([0, 10])
class Pair(NamedTuple):
    a: int; b: int
""",
    "limits.py": "from .base import BASE\nOFFSET = BASE\n",
    "base.py": "BASE = 100\n",
    "shared/__init__.py": "",
    "shared/steps.py": """
from fannet.compiled import inner
from .. import limits
@inner
def shifted(x):
    return x + limits.OFFSET
""",
    "kernels/__init__.py": "REORDER_SUMS = True\n",
    "kernels/loops.py": """
from fannet.compiled import kernel
from ..settings import GAIN, TABLE, Pair
from ..shared.steps import shifted
@kernel
def answer(x):
    return shifted(GAIN * x) + TABLE[x] + Pair(0, 1000).a
""",
    "__init__.py": "",
}
ANSWER = 112


class Package:
    """A tiny package of kernels, with a cache of its own."""

    def __init__(self, folder):
        self.name = f"tiny_{uuid.uuid4().hex}"
        self.root, self.cache = folder / self.name, folder / "cache"
        for name, text in SOURCES.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def edit(self, name, old, new):
        (self.root / name).write_text(SOURCES[name].replace(old, new))

    def load(self):
        """The kernel, as a new process would find it."""
        for name in [name for name in sys.modules if name.startswith(self.name)]:
            del sys.modules[name]
        return importlib.import_module(f"{self.name}.kernels.loops").answer

    def run(self):
        """The kernel's answer, and whether its code came from the cache."""
        answer = self.load()
        return answer(1), bool(answer.stats.cache_hits)

    def run_in_a_process(self, first=""):
        code = f"{first}\nfrom {self.name}.kernels.loops import answer as f\n"
        code += "print(f(1), len(f.stats.cache_hits))"
        return subprocess.run(
            [sys.executable, "-B", "-c", code], cwd=self.root.parent, capture_output=True, text=True
        )


@pytest.fixture
def package(tmp_path, monkeypatch):
    made = Package(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("FANNET_CACHE_DIR", str(made.cache))
    return made


def test_another_process_uses_the_cache(package):
    assert package.run() == (ANSWER, False)
    assert package.run_in_a_process().stdout.split() == [str(ANSWER), "1"]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("settings.py", "GAIN = 2", "GAIN = 3", 113),
        ("settings.py", "[0, 10]", "[0, 20]", 122),
        ("settings.py", "a: int; b: int", "b: int; a: int", 1112),
        ("base.py", "100", "200", 212),
        ("shared/steps.py", "x + limits", "x - limits", -88),
        ("shared/__init__.py", "", "REORDER_SUMS = True", ANSWER),
    ],
)
def test_a_change_in_another_folder_compiles_again(package, name, old, new, expected):
    package.run()
    package.edit(name, old, new)
    assert package.run() == (expected, False)


def test_a_change_that_no_kernel_sees_keeps_the_cache(package):
    package.run()
    package.edit("settings.py", "GAIN = 2", "GAIN = 2\nUNUSED = 5")
    assert package.run() == (ANSWER, True)


def test_code_loaded_before_an_upgrade_is_not_saved_as_the_new_code(package):
    old = package.load()
    package.edit("shared/steps.py", "x + limits", "x - limits")
    assert old(1) == ANSWER
    assert package.run() == (-88, False)


def test_the_fields_of_an_argument_are_part_of_its_signature(package):
    def first(pair):
        return pair.a

    for fields, expected in [("a b", 1), ("b a", 2)]:
        assert kernel(first)(namedtuple("Pair", fields)(1, 2)) == expected


def test_kernels_made_by_one_function_are_kept_apart(package):
    def times(factor):
        return kernel(lambda x: factor * x)

    assert [times(2)(1), times(3)(1)] == [2, 3]


def test_a_kernel_calls_a_cached_kernel_of_another_folder(package):
    (package.root / "shared/steps.py").write_text(
        SOURCES["shared/steps.py"].replace("inner", "kernel")
    )
    assert package.run() == (ANSWER, False)
    package.edit("settings.py", "GAIN = 2", "GAIN = 3")
    assert package.run_in_a_process().stdout.split() == ["113", "0"]


def flip_a_bit(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_damaged_code_is_never_run_and_is_replaced(package):
    package.run()
    [path] = package.cache.glob("compiled/*")
    whole = path.read_bytes()
    flipped = [flip_a_bit(whole, at) for at in (0, 64, len(whole) // 4, len(whole) - 1)]
    for damaged in [b"", whole[:1000], bytes(len(whole)), whole + b"\0", *flipped]:
        path.write_bytes(damaged)
        assert package.run() == (ANSWER, False)
    assert package.run() == (ANSWER, True)


def test_the_code_of_another_signature_is_not_taken(package):
    package.run()
    [path] = package.cache.glob("compiled/*")
    package.load()(np.uint8(1))
    [other] = set(package.cache.glob("compiled/*")) - {path}
    other.replace(path)
    assert package.run() == (ANSWER, False)


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_full_disk_runs_uncached(package):
    run = package.run_in_a_process("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (999, 999))")
    assert (run.returncode, run.stdout.split()) == (0, [str(ANSWER), "0"])
    assert "the next run compiles again" in run.stderr
    assert not list(package.cache.glob("compiled/*"))


def test_a_cache_folder_that_cannot_be_made_runs_uncached(package):
    package.cache.write_text("a file")
    assert package.run() == (ANSWER, False)


def test_code_that_holds_an_address_is_not_saved(package):
    package.edit("settings.py", "np.array([0, 10])", "np.full(200_000, 10)")
    assert package.run() == (ANSWER, False)
    assert not list(package.cache.glob("compiled/*"))


def test_a_function_keeps_its_own_arithmetic_under_a_caller_that_reorders(package):
    package.edit("shared/steps.py", "x + limits.OFFSET", "(x + 1e30) - 1e30")
    assert package.run() == (10, False)


def test_an_inner_function_is_compiled_once_for_all_constants():
    double = inner(lambda x: 2 * x)
    assert numba.njit(lambda: double(1) + double(2))() == 6
    assert double.signatures == [(numba.int64,)]


def test_an_inner_function_counts_no_references_and_so_cannot_allocate():
    allocate = inner(lambda size: np.zeros(size).sum())
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda: allocate(3))()


def test_another_process_compiles_what_is_put_aside(package):
    answer = package.load()
    compile_aside([lambda: answer(1)], jobs=2)
    assert not answer.signatures
    assert answer(1) == ANSWER
    assert answer.stats.cache_hits


def test_a_kernel_is_compiled_here_if_its_helper_dies(package):
    answer = package.load()
    compile_aside([lambda: answer(1)], jobs=2)
    list(compiling_aside._helpers.values())[-1].kill()
    assert answer(1) == ANSWER


@pytest.mark.parametrize("obstacle", ["one job", "no cache"])
def test_no_helper_starts_where_it_is_of_no_use(package, obstacle):
    if obstacle == "no cache":
        package.cache.write_text("a file")
    answer, before = package.load(), len(compiling_aside._helpers)
    compile_aside([lambda: answer(1)], jobs=1 if obstacle == "one job" else 2)
    assert len(compiling_aside._helpers) == before
    assert answer(1) == ANSWER


def test_an_inner_function_that_several_others_call_is_linked_for_each():
    leaf = inner(lambda x: x + 1)
    left, right = inner(lambda x: 2 * leaf(x)), inner(lambda x: 3 * leaf(x))
    top = inner(lambda x: leaf(x) + left(x) + right(x))
    assert numba.njit(lambda x: top(x) + left(x))(1) == 16


def test_an_operator_is_typed_once_and_numba_is_left_as_it_was(package, monkeypatch):
    asked, resolve = [], BaseFunction.get_call_type

    def counted(function, context, given, named):
        asked.append((function.typing_key, *given))
        return resolve(function, context, given, named)

    monkeypatch.setattr(BaseFunction, "get_call_type", counted)
    assert kernel(lambda x: (x * x) + (x * x))(np.int8(2)) == 8
    assert asked.count((operator.mul, numba.int8, numba.int8)) == 1
    assert BaseFunction.get_call_type is counted


NAMESAKES = f"""
from fannet.compiled import inner, kernel
def make(gain):
    @inner
    def scaled(x):
        y = 0.0
        {"; ".join(["y += gain * x / (1.0 + y * y) - (y if y > x else 0.0) / 9e99"] * 60)}
        return y
    return scaled
rising, falling = make(1.0), make(-1.0)
@kernel
def up(x):
    return rising(x) + rising(x + 1.0)
@kernel
def down(x):
    return falling(x) + falling(x + 1.0)
"""


def test_kernels_from_two_processes_do_not_call_each_others_functions(tmp_path):
    """Closures of one function share a name, and are too long here to be inlined."""
    (tmp_path / "namesakes.py").write_text(NAMESAKES)
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    settings = os.environ | {"FANNET_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": paths}

    def printed(code):
        command = [sys.executable, "-c", f"from namesakes import *; print({code})"]
        return subprocess.check_output(command, env=settings, text=True).split()

    assert printed("up(1.0)") + printed("down(1.0)") == printed("up(1.0), down(1.0)")
