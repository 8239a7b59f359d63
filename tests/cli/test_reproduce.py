import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fannet.experiments import harness


@pytest.fixture
def folder(tmp_path):
    """Two classes far apart in two genes, which the first network already gets right."""
    random = np.random.default_rng(0)
    for name in ("train", "test"):
        labels = np.repeat([0, 1], [7, 11])
        cells = random.integers(100, 140, (18, 2)) + 100 * labels[:, np.newaxis]
        frame = pd.DataFrame(cells, columns=["gene1", "gene2"]).assign(label=labels)
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "last"), [("leukemia", "Our defaults"), ("ablation", "UnbiasedNets")]
)
def test_a_run_writes_both_protocols(fannet, folder, name, last):
    out = folder / "out"
    run = fannet("reproduce", name, "--data", folder, "--repeats", 1, "--jobs", 1, "--out", out)
    assert run.status == 0
    assert "Claims, paper protocol" in run.out
    assert "Claims, clean protocol" in run.out
    record = json.loads((out / f"{name}.json").read_text())
    assert (record["format"], len(record["seeds"])) == (1, 1)
    assert record["versions"]["numpy"] == np.__version__
    table = pd.read_csv(out / f"{name}_clean.csv", dtype=str).set_index("Method")
    assert table.loc["Original", "Paper's B_R"] == "0.2228"
    assert table.loc[last, "b_r"] == f"{record['figures']['clean']['trials'][last][0]['b_r']:.3f}"
    assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["leukaemia"], "Did you mean 'leukemia'?"),
        (["iris", "--data", "."], "train.csv: is missing"),
        (["iris", "--out", "taken"], "is a file"),
    ],
)
def test_bad_input_stops_before_any_work(fannet, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    run = fannet("reproduce", *arguments)
    assert run.status == 2
    assert message in run.err
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_versions_are_asked_only_of_libraries_that_fannet_installs():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    installed = {re.split("[<>=]", line)[0] for line in project["dependencies"]}
    assert set(harness._LIBRARIES) <= installed
