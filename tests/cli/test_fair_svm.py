import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from tests.mitigation.svm.patients import frame


@pytest.fixture
def table(tmp_path):
    rows = frame(rows=90)
    rows.loc[[3, 7], "b"] = np.nan
    rows.assign(constant=5.0).to_csv(tmp_path / "train.csv", index=False)
    return tmp_path / "train.csv"


@pytest.mark.parametrize("positive", ["ill", "well"])
def test_the_audit_reads_the_model_and_agrees_with_it(fannet, table, positive):
    out = table.with_name("svm.onnx")
    run = fannet(
        "fair-svm", table, "--group", "sex", "--positive", positive, "--out", out, "--json"
    )
    found = json.loads(run.out)
    names = [corner["name"] for corner in found["corners"]]
    assert names == ["plain", "fair", "robust", "robust and fair"]
    assert "sex" not in found["inputs"]
    assert found["held_out"]["drdp"] < found["corners"][2]["held_out"]["drdp"]

    audit = fannet("audit", out, table, "--group", "sex", "--max-noise", 2, "--json")
    wrong = [row["status"] == "misclassified" for row in json.loads(audit.out)["rows"]]
    assert np.mean(wrong) == found["training"]["error"]


def test_the_summary_labels_its_figures_and_the_papers_slack(fannet, table):
    settings = ("--constraint", "paper", "--epsilon", 1.1, "--norm", 1, "--measure", "dreo")
    run = fannet("fair-svm", table, "--group", "sex", *settings, "--out", table.with_name("m.onnx"))
    for words in ("L2 figures", "a slack of 0.100", "Theorem 1", "independent draws"):
        assert words in run.words


def test_the_plain_corner_needs_no_groups(fannet, table):
    settings = ("--ignore", "sex", "--epsilon", "none", "--radius", 0, "--json")
    found = json.loads(fannet("fair-svm", table, *settings, "--out", table.with_name("m.onnx")).out)
    assert (found["name"], found["training"]["drdp"]) == ("plain", None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("--group", "sex", "--constraint", "paper", "--epsilon", 0.2), "least feasible ε is 1"),
        ((), "--group"),
        (("--group", "label"), "true classes"),
        (("--group", "constant", "--ignore", "sex"), "only one group"),
        (("--group", "sex", "--positive", "dead"), "'dead'"),
        (("--group", "sex", "--label", "a", "--ignore", "label"), "classes"),
    ],
)
def test_bad_input_writes_nothing(fannet, table, settings, message):
    run = fannet("fair-svm", table, *settings, "--out", table.with_name("m.onnx"))
    assert (run.status, table.with_name("m.onnx").exists()) == (2, False)
    assert message in run.err


def test_the_table_is_never_overwritten(fannet, table):
    before = table.read_bytes()
    assert fannet("fair-svm", table, "--group", "sex", "--out", table).status == 2
    assert table.read_bytes() == before


def rare_class(folder, shift):
    """400 rows, of which 48 are ill. `shift` is how far that moves the first input."""
    random, ill = np.random.default_rng(0), np.arange(400) % 25 < 3
    rows = pd.DataFrame(random.normal(size=(400, 2)) + np.outer(ill, [shift, 0]), columns=[*"ab"])
    rows = rows.assign(sex=random.choice([*"FM"], 400), label=np.where(ill, "ill", "well"))
    rows.to_csv(folder / "rare.csv", index=False)
    return folder / "rare.csv", "--group", "sex", "--positive", "ill", "--out", folder / "m.onnx"


@pytest.mark.parametrize("settings", [(), ("--norm", 0.05)])
def test_a_rare_class_is_found_by_default(fannet, tmp_path, settings):
    arguments = rare_class(tmp_path, 1.2)
    found = json.loads(fannet("fair-svm", *arguments, *settings, "--json").out)
    assert (found["class_weight"], found["warnings"]) == ("balanced", [])
    assert min(found["held_out"][side]["recall"] for side in ("positive", "negative")) > 0.6

    rows = pd.read_csv(arguments[0])
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    scores = session.run(None, {"input": rows[["a", "b"]].to_numpy(np.float32)})[-1]
    says_ill = scores[:, 0] > scores[:, 1]
    assert says_ill[rows.label == "ill"].mean() == found["training"]["positive"]["recall"]


def test_each_recall_is_printed(fannet, tmp_path):
    arguments = (*rare_class(tmp_path, 1.2), "--norm", 1, "--epsilon", 1)
    found = json.loads(fannet("fair-svm", *arguments, "--json").out)["held_out"]
    ill, well = (
        "{recall:.1%} ({robust_recall:.1%})".format(**found[side])
        for side in ("positive", "negative")
    )
    assert f"robust and fair {ill} {well}" in fannet("fair-svm", *arguments).words


def test_a_constant_model_is_not_written(fannet, tmp_path):
    settings = ("--class-weight", "none", "--radius", 0, "--epsilon", 1)
    run = fannet("fair-svm", *rare_class(tmp_path, 0.5), *settings)
    assert (run.status, (tmp_path / "m.onnx").exists()) == (2, False)
    assert "plain SVM is constant too. You could leave out --class-weight none." in run.err


def test_a_constraint_that_leaves_no_weights_is_blamed(fannet, table):
    settings = ("--inputs", "c", "--epsilon", 0, "--radius", 0)
    run = fannet("fair-svm", table, "--group", "sex", *settings, "--out", table.with_name("m.onnx"))
    assert (run.status, table.with_name("m.onnx").exists()) == (2, False)
    assert "no model was written. You could raise --epsilon above 0." in run.err


def test_inputs_that_say_nothing_get_no_advice_that_cannot_help(fannet, tmp_path):
    run = fannet("fair-svm", *rare_class(tmp_path, 0), "--radius", 0, "--epsilon", 1)
    assert "Nor is the plain SVM. It needs more rows" in run.words
