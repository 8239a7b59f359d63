import json

import numpy as np
import pytest

import fannet
from fannet.certifying.outcomes import Break, Outcome, Status
from fannet.study.study import prepare
from tests import scales
from tests.outcomes import result_with


@pytest.fixture(scope="module")
def result():
    return fannet.certify(scales.model(), scales.frame(who=list("pqprs")), label="label", id="who")


@pytest.fixture(scope="module")
def still_open():
    study = prepare(scales.model(), scales.frame(), fannet.Options(at=10))
    outcomes = [
        Outcome(4, Status.TIMEOUT, 2),
        Outcome(0, Status.TIMEOUT, 5, Break(14, np.array([111.8, 114.0]), 1)),
        Outcome(1, Status.BORDERLINE, 7, close=np.array([108.0, 108.0])),
        Outcome(2, Status.UNKNOWN, 12, reason="overflow"),
    ]
    return result_with(study, outcomes)


def test_tolerances_equal_the_closed_form(result):
    assert scales.tolerances(result) == scales.TOLERANCES
    assert (result.tolerance, result.accuracy) == (7, 0.8)
    assert result.certified(13) == (3, 3)
    assert result.certified(14, label="Left") == (1, 1)


def test_a_row_in_json(result):
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (record["format"], record["arithmetic"]) == (1, "float32")
    first, wrong = record["rows"][0], record["rows"][3]
    assert (first["row"], first["id"], first["label"], first["status"]) == (
        0,
        "p",
        "left",
        "decided",
    )
    example = first["counterexample"]
    assert (example["level"], example["predicted"]) == (14, "right")
    assert 130 * 0.86 <= example["input"]["a"] < example["input"]["b"] <= 114
    assert (wrong["status"], wrong["predicted"]) == ("misclassified", "right")


def test_the_frame_has_a_line_for_each_row(result):
    frame = result.to_frame()
    assert frame["tolerance"].fillna(-1).tolist() == [13, 7, 23, -1, 40]
    assert frame["counterexample.a"].notna().tolist() == [True, True, True, False, False]


def test_open_rows_give_ranges(still_open):
    record = still_open.to_dict()
    assert (record["tolerance"], record["tolerance_at_most"]) == (2, 13)
    left = record["classes"][0]
    assert [left["certified"][level - 1] for level in (2, 3, 6, 14)] == [
        [2, 2],
        [1, 2],
        [0, 2],
        [0, 1],
    ]
    assert record["rows"][1]["close_call"] == {"level": 8, "input": {"a": 108, "b": 108}}
    assert "0 to 2 of 3 are provably right (0%)" in still_open._repr_html_()


def test_open_rows_count_against_the_gate(still_open, result):
    assert result.require_certified("50%", at=10)
    assert not result.require_certified(0.51, at=10)
    gate = still_open.require_certified(0.5)
    assert gate.failures == (
        "Class left has 0 of 3, and 2 more still open. "
        "That is 2 too few; without noise it has enough.",
    )


def test_a_class_with_no_rows_is_undefined_and_fails_the_gate():
    result = fannet.certify(scales.model(), scales.frame()[:1])
    right = result.to_dict()["classes"][1]
    assert (right["accuracy"], right["tolerance"], right["median_tolerance"]) == (None, None, None)
    assert "right has no rows" in str(result.require_certified(0.5, at=1))


def test_with_no_correct_row_the_tolerance_is_undefined(caplog):
    result = fannet.certify(scales.model(), scales.frame()[3:4])
    assert result.tolerance is None
    assert "scaler may be missing" in caplog.text
    assert "undefined, since no row is right" in result._repr_html_()
    assert len(result.to_frame()) == 1


def test_names_stay_text_in_a_notebook():
    rows = scales.frame().rename(columns={"a": "<script>"})
    page = fannet.certify(scales.model(names=None), rows)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_progress_counts_the_correct_rows():
    seen = []
    fannet.certify(scales.model(), scales.frame(), progress=lambda *counts: seen.append(counts))
    assert (seen[0], seen[-1]) == ((0, 4), (4, 4))
    assert seen == sorted(seen)
