"""The manual's list of the files that a "safe" rests on is all that the checker imports."""

import re
from importlib.util import find_spec
from pathlib import Path

import grimp
import pytest

import fannet

SOURCE = Path(fannet.__file__).parent
MANUAL = Path(__file__).parents[2] / "docs" / "certificates.md"
CHECKER = "fannet.proofs.covers"


def listed():
    """Each row's files, and the lines that it gives. A folder stands for the modules in it."""
    section = MANUAL.read_text("utf-8").split("\n## What a proof rests on")[1].split("\n#")[0]
    for names, lines in re.findall(r"^\|[^|]+\|([^|]*)\| ([\d,]+) \|$", section, re.MULTILINE):
        paths = [SOURCE / name for name in re.findall("`(.+?)`", names)]
        files = [one for p in paths for one in (p.glob("[!_]*.py") if p.is_dir() else [p])]
        yield files, int(lines.replace(",", ""))


def test_the_list_is_the_import_closure():
    graph = grimp.build_graph("fannet", cache_dir=None)
    modules = graph.find_upstream_modules(CHECKER) | {CHECKER}
    imported = [Path(find_spec(module).origin) for module in modules]
    assert sorted(file for files, _ in listed() for file in files) == sorted(imported)


def test_the_counts_of_lines_are_right_to_a_tenth():
    rows = list(listed())
    counts = [sum(file.read_text("utf-8").count("\n") for file in files) for files, _ in rows]
    assert counts == pytest.approx([lines for _, lines in rows], rel=0.1)
