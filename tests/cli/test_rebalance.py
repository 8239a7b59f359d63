import json

import onnx
import pytest

from fannet.mitigation.rebalancing import tuning
from tests.mitigation.rebalancing import lopsided

NOISE = ("--noise", "absolute", "--step", 0.25, "--max-noise", 4, "--jobs", 1)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "STEPS", 60)
    onnx.save(lopsided.model(3.5), tmp_path / "model.onnx")
    lopsided.rows_by_site(40).to_csv(tmp_path / "sites.csv", index=False)
    lopsided.rows(40).to_csv(tmp_path / "train.csv", index=False)
    return tmp_path / "model.onnx", tmp_path / "train.csv"


def test_it_prints_before_and_after(fannet, files, tmp_path):
    run = fannet("rebalance", *files, *NOISE, "--at", 2, "--out", tmp_path / "new.onnx")
    for words in (
        "Raised the weakest class",
        "stored threshold",
        "Mean risk",
        "at ±2",
        "Recall of ill",
        "Brier score",
        "now right",
        "2 points",
    ):
        assert words in run.words
    found = json.loads(fannet("tolerance", tmp_path / "new.onnx", files[1], *NOISE, "--json").out)
    assert found["tolerance"] >= 2


def test_it_plots_and_ends_with_the_test_rows(fannet, files, tmp_path):
    settings = ("--out", tmp_path / "new.onnx", "--plot", tmp_path / "trade.png", "--pick", 1)
    run = fannet("rebalance", *files, *NOISE, *settings, "--test", files[1])
    assert run.words.index("Candidates on held-out") < run.words.index("Models compared on")
    assert run.words.index("It loses") < run.words.index("Candidates on held-out")
    assert (tmp_path / "trade.png").read_bytes().startswith(b"\x89PNG")


def test_it_takes_a_group(fannet, files, tmp_path):
    settings = ("--group", "site", "--out", tmp_path / "new.onnx", "--json")
    run = fannet("rebalance", files[0], tmp_path / "sites.csv", *NOISE, *settings)
    assert json.loads(run.out)["group"] == "site"


def test_the_model_is_never_overwritten(fannet, files):
    before = files[0].read_bytes()
    run = fannet("rebalance", *files, *NOISE, "--out", files[0])
    assert (run.status, files[0].read_bytes()) == (2, before)


def test_changed_rows_keep_their_numbers_when_others_are_left_out(fannet, files, tmp_path):
    rows = lopsided.rows(40)
    rows.reindex(range(-3, len(rows))).fillna({"b": 0}).to_csv(tmp_path / "gaps.csv", index=False)
    settings = ("--out", tmp_path / "new.onnx", "--at", 2, "--json")
    whole, skipping = (
        json.loads(fannet("rebalance", files[0], table, *NOISE, *settings, *more).out)["changed"]
        for table, *more in [[files[1]], [tmp_path / "gaps.csv", "--skip-incomplete"]]
    )
    assert [own["row"] for own in skipping] == [own["row"] + 3 for own in whole] != []
