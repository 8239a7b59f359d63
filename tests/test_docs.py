"""The manual's examples print what it shows, and its links lead somewhere.

Blocks marked `sh` or `python` are run. A `text` block is output of the examples just before it.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNERS = {"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}


class Example(NamedTuple):
    language: str
    code: list[str]
    shown: list[str]


def examples_of(page):
    """Neighbouring blocks of one language share a process, as they would share a terminal."""
    examples = []
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language in RUNNERS:
            if not examples or examples[-1].language != language:
                examples.append(Example(language, [], []))
            examples[-1].code.append(text)
        elif language == "text" and examples:
            examples[-1].shown.append(text)
    return examples


def appears(shown, printed):
    """Whether `printed` has these whole words in order, however spaced. A `...` skips some."""
    parts = [r"\s+".join(map(re.escape, part.split())) for part in shown.split("...")]
    pattern = ".*?".join(rf"(?<!\S){part}(?!\S)" for part in parts if part)
    return re.search(pattern, printed, re.DOTALL) is not None


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_examples_print_what_is_shown(page, tmp_path):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code, shown in examples_of(page):
        run = subprocess.run(
            [*RUNNERS[language], "".join(code)],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "PYTHONUTF8": "1"},
            capture_output=True,
            encoding="utf-8",
        )
        assert run.returncode == 0, f"{''.join(code)}\n{run.stderr}"
        assert shown, f"The page shows no output of:\n{''.join(code)}\nIt prints:\n{run.stdout}"
        assert appears("...".join(shown), run.stdout), f"The page differs from:\n{run.stdout}"


def test_output_that_differs_is_noticed():
    printed = "Right  44 of 45\nLeast  ±1%\nDone\n"
    assert appears("Right 44 of 45\n...\nDone\n", printed)
    assert not appears("Right 44 of 4", printed)
    assert not appears("Right 44 of 45\nDone", printed)
    assert not appears("Done\n...\nRight", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
