"""The pages for look-up leave out no public name or key of a result."""

import re
from pathlib import Path

import pandas as pd

import fannet

DOCS = Path(__file__).parents[1] / "docs"


def names_in(page, heading):
    """The word that opens each piece of code in the table under `heading`."""
    section = (DOCS / page).read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    table = "\n".join(line for line in section.splitlines() if line.startswith("|"))
    return set(re.findall(r"`([\w-]*)[^`]*`", table))


def test_every_public_name_is_listed():
    assert set(fannet.__all__) <= names_in("python.md", "Public names")


def test_every_key_of_an_audit_is_listed():
    folder = DOCS.parent / "models" / "ecg"
    rows = pd.read_csv(folder / "test.csv").head(20)
    result = fannet.audit(folder / "model.onnx", rows, max_noise=1, group="sex").to_dict()
    listed = set(re.findall(r"`(\w+)`", (DOCS / "formats.md").read_text("utf-8")))
    assert {*result, *result["rows"][0]} <= listed
