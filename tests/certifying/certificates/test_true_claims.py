import shutil

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fannet
from tests import scales
from tests.model.graphs import EXPORTS
from tests.model.test_exports import ACCEPTED, HARD

SIZES = pd.DataFrame({"feature": ["a", "b"], "noise": ["20%", "9"], "min": [9.5, None]})


@pytest.fixture
def round_trip(tmp_path):
    """Certifies and checks, and compares what the two say."""

    def run(model, data, **options):
        result = fannet.certify(model, data, certificate=tmp_path / "run.cert", jobs=1, **options)
        checked = fannet.check(tmp_path / "run.cert", model, data)
        assert checked, checked.faults
        found, confirmed = result.to_dict(), checked.to_dict()
        for ours, theirs in zip(confirmed["confirmed"].pop("rows"), found["rows"], strict=True):
            assert ours.items() <= theirs.items()
        assert confirmed["confirmed"].items() <= found.items()
        for key in ("features", "levels", "at", "grid", "noise_sizes", "threshold", "arithmetic"):
            assert confirmed["claim"][key] == found[key]
        return checked

    return run


@pytest.mark.parametrize("name", ACCEPTED)
def test_exports(round_trip, name):
    time = {"budget": 1} if name in HARD else {}
    assert round_trip(EXPORTS / name / "model.onnx", EXPORTS / name / "test.csv", **time).proofs


@pytest.mark.parametrize("case", ["leukemia", "iris", "heart", "digits"])
def test_reference_cases(round_trip, reference, case):
    folder = reference / "cases" / case
    features = "trestbps,chol,thalach,oldpeak" if case == "heart" else None
    assert round_trip(folder / "model.onnx", folder / "test.csv", features=features).proofs


@pytest.mark.parametrize(
    "options",
    [
        {"grid": True, "at": 5},
        {"step": 1 / 3},
        {"noise": "absolute", "step": 0.1, "max_noise": 9, "fixed": "b"},
        {"noise": "std"},
        {"noise": "range", "spread_from": scales.frame().head(3)},
        {"noise_file": SIZES},
        {"threshold": 0.9, "classes": ["left", "right"], "inputs": "a,b"},
    ],
)
def test_settings_are_carried_by_the_certificate(round_trip, options):
    assert round_trip(scales.model(), scales.frame(), **options).counterexamples


def test_a_fitted_pipeline_is_the_same_model_each_time_it_is_read(round_trip):
    rows = scales.frame()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        rows[["a", "b"]], rows.label
    )
    assert round_trip(pipeline, rows).proofs


def test_files_may_move_but_external_data_may_not_change(tmp_path):
    source, path = EXPORTS / "pt_dynamo_external_data", tmp_path / "run.cert"
    fannet.certify(source / "model.onnx", source / "test.csv", certificate=path, max_noise=2)
    folder = shutil.copytree(source, tmp_path / "moved")
    files = (folder / "model.onnx").rename(folder / "renamed.onnx"), folder / "test.csv"
    assert fannet.check(path, *files)
    weights = bytearray((folder / "model.onnx.data").read_bytes())
    weights[0] ^= 1
    (folder / "model.onnx.data").write_bytes(weights)
    assert "model.onnx.data differs" in fannet.check(path, *files).faults[0].text
