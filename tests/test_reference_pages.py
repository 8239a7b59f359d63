"""The pages for look-up leave out no command, shared option, public name or key of a result."""

import re
from dataclasses import fields
from pathlib import Path

import pandas as pd

import fannet
from fannet.cli import COMMANDS
from fannet.data.options import flag
from fannet.study.options import RunOptions

DOCS = Path(__file__).parents[1] / "docs"


def names_in(page, heading):
    """The word that opens each piece of code in the table under `heading`."""
    section = (DOCS / page).read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    table = "\n".join(line for line in section.splitlines() if line.startswith("|"))
    return set(re.findall(r"`([\w-]*)[^`]*`", table))


def test_every_command_is_listed():
    assert set(COMMANDS) <= names_in("command-line.md", "Commands")


def test_the_shared_options_are_those_listed():
    shared = {flag(field.name) for field in fields(RunOptions)} | {"--json"}
    assert names_in("command-line.md", "Shared options") == shared


def test_every_public_name_is_listed():
    assert set(fannet.__all__) <= names_in("python.md", "Public names")


def test_every_key_of_an_audit_is_listed():
    folder = DOCS.parent / "models" / "ecg"
    rows = pd.read_csv(folder / "test.csv").head(20)
    result = fannet.audit(folder / "model.onnx", rows, max_noise=1, group="sex").to_dict()
    listed = set(re.findall(r"`(\w+)`", (DOCS / "formats.md").read_text("utf-8")))
    assert {*result, *result["rows"][0]} <= listed
