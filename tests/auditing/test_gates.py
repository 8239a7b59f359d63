"""A pass releases a model, so each test here is about a way to pass wrongly."""

import itertools
import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import fannet
from fannet.importers.writer import dense_model
from tests import scales
from tests.auditing.clinic import WRONG, audit, rows, table
from tests.auditing.test_verdict import with_open_rows

ILL, WELL = ["right"], ["left"]
# At ±5%: 8 of 12 ill and 15 of 20 well are sure, so PPV is 8 of 13 and NPV 15 of 19.
MIXED = (
    rows(8, 9, labels=ILL) + rows(2, 3, labels=ILL) + rows(2, WRONG, labels=ILL)
    + rows(15, 9, labels=WELL) + rows(4, 3, labels=WELL) + rows(1, WRONG, labels=WELL)
)  # fmt: skip


def gated(chosen, **options):
    return audit(chosen, **({"at": 5, "positive": "right"} | options))


@pytest.fixture(scope="module")
def mixed():
    return gated(MIXED)


@pytest.mark.parametrize(
    ("met", "missed", "told"),
    [
        ("sensitivity>=66.666%", "sensitivity>=66.667%", "8 of 12 (66.6%)"),
        ("Specificity ≥ 0.75", "specificity>=75.000001%", "15 of 20 (75%)"),
        ("ppv>=61.5%", "ppv>=61.54%", "8 of 13 (61.5%)"),
        ("npv>=78.9%", "npv>=78.95%", "15 of 19 (78.9%)"),
        ("loss<=21.06%", "loss<=21.05%", "class left: 4 of 19 (21.1%)"),
    ],
)
def test_a_share_is_compared_exactly(mixed, met, missed, told):
    assert mixed.require(met)
    (failure,) = mixed.require(met, missed).failures
    assert told in failure


def test_open_rows_count_against_every_rule():
    result = with_open_rows(rows(10, 9), [0, 1], at=5, positive="right")
    for measure in ("sensitivity", "specificity", "ppv", "npv"):
        assert result.require(f"{measure}>=90%") and not result.require(f"{measure}>=91%")
    assert "0 to 1 of 10 (0% to 10%)" in result.require("loss<=9%").failures[0]


def test_each_group_must_pass_and_a_rare_class_is_not_averaged_away():
    chosen = rows(50, 9, "A") + rows(50, 9, "B", WELL) + rows(1, 9, "B", ILL) + rows(1, 3, "B", ILL)
    assert gated(chosen).require("sensitivity>=95%", "loss<=5%")
    gate = gated(chosen, group="site").require("sensitivity>=95%", "loss<=5%", "ppv>=1")
    assert [check["passed"] for check in gate.to_dict()["checks"]] == [False, False, True]
    assert all("site B" in failure for failure in gate.failures)


@pytest.mark.parametrize("rule", ["sensitivity>=0", "ppv>=0", "npv>=0", "loss<=100%"])
def test_a_group_with_no_positives_fails(rule):
    (failure,) = gated(rows(9, 9) + rows(9, 9, "B", WELL), group="site").require(rule).failures
    assert "site B" in failure and "undefined" in failure


def test_a_group_that_is_left_out_is_named_and_wrong_answers_cannot_excuse_it():
    result = gated(rows(9, 9) + rows(9, 9, "B", WELL), group="site")
    gate = result.require("sensitivity>=1", min_group=1)
    assert gate and "Left out, having under 1 patient: site B (0 patients)" in str(gate)
    assert "lower --min-group" in result.require("sensitivity>=1", min_group=10).failures[0]
    assert "“site B” in class right (0 rows)" in str(result.require_gap(0))
    missed = gated(rows(9, 9) + rows(9, WRONG, "B", ILL), group="site", min_group=5)
    assert not any(map(missed.require, ["sensitivity>=0.1", "npv>=0.1", "loss<=100%"]))


def test_a_group_whose_rows_were_all_skipped_fails():
    frame = table(rows(5, 9) + rows(2, 9, "B"))
    frame.loc[frame.site == "B", "a"] = None
    options = {"group": "site", "skip_incomplete": True, "at": 5, "require": "loss<=0"}
    gate = fannet.audit(scales.model(), frame, max_noise=5, **options).gate
    assert not gate and "site B" in gate.failures[0] and "as incomplete: 4 rows" in str(gate)
    assert "4 of 4 in B" in gate.requirement.partition("By site")[2]


def test_with_three_classes_each_figure_is_the_worst_of_all_choices_of_noise():
    cells = np.array([[130, 100, 90], [100, 130, 90], [90, 100, 130], [104, 100, 60]] * 2)
    cells = np.vstack([cells, [[60, 104, 100], [60, 130, 100]]])  # both truly of class 0
    labels = np.array([0, 1, 2, 0] * 2 + [0, 0])
    model = dense_model([np.eye(3)], [np.zeros(3)], feature_names=list("abc"))
    frame = pd.DataFrame(cells, columns=list("abc")).assign(label=labels)
    reach = [np.flatnonzero(1.05 * row >= 0.95 * row.max()) for row in cells]
    answers = np.array(list(itertools.product(*reach)))
    for k in range(3):
        result = fannet.audit(model, frame, at=5, max_noise=5, positive=k, jobs=1)
        for measure, called, truly in [
            ("ppv", answers == k, labels == k),
            ("npv", answers != k, labels != k),
        ]:
            worst = min(Fraction(int((own & truly).sum()), int(own.sum())) for own in called)
            assert result.require(f"{measure}>={float(worst) - 1e-9}")
            assert worst == 1 or not result.require(f"{measure}>={float(worst) + 1e-9}")


def test_a_search_passes_nothing():
    assert not gated(rows(5, 9), engine="search", require="sensitivity>=0").gate


def test_the_option_reaches_every_output_and_another_gate_cannot_hide_it(tmp_path):
    result = gated(MIXED, require=["ppv>=90%", "npv>=50%"])
    assert not result
    assert gated(MIXED, require="npv>=0%")
    assert result.to_dict()["gate"]["passed"] is False
    assert "FAILED: worst-case PPV" in result._repr_html_()
    page = fannet.write_report(result, tmp_path, result.require_gap(1)).read_text("utf-8")
    assert "FAILED: worst-case PPV" in page and "Passed: no gap" in page
    checks = json.loads((tmp_path / "audit.json").read_text())["gate"]["checks"]
    assert [check["rule"] for check in checks] == ["ppv>=90%", "npv>=50%", "gap<=100%"]


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        *((rule, "takes one floor") for rule in ("", "sensitivity", "ppv>80%", "ppv<=80%")),
        *((rule, "takes one floor") for rule in ("loss>=1%", "auc>=0.8", "ppv>=8%,npv>=8%")),
        *((rule, "such as 0.9 or 90%") for rule in ("ppv>=80", "ppv>=", "ppv>=nan", "loss<=-1%")),
        ("loss<=1", "1% or 100%"),
        ("gap<=1", "1% or 100%"),
        ("loss<=1%", "Add --at"),
    ],
)
def test_a_bad_rule_is_refused_before_a_file_is_read(rule, told):
    with pytest.raises(fannet.InputError, match=told):
        fannet.audit("absent.onnx", "absent.csv", require=rule)


def test_a_floor_needs_labels_and_is_never_about_a_guessed_class(mixed):
    with pytest.raises(fannet.InputError, match="Name it with --positive"):
        audit(MIXED, at=5, require="sensitivity>=50%")
    frame = table(MIXED).drop(columns=["label", "site"])
    with pytest.raises(fannet.InputError, match="no true classes"):
        fannet.audit(scales.model(), frame, no_label=True, at=5, require="npv>=50%")
    with pytest.raises(fannet.InputError, match="needs a rule"):
        mixed.require()


def test_with_no_true_classes_only_the_answers_that_a_group_gets_can_be_lost():
    frame = table(rows(3, 9) + rows(3, 9, "B", WELL) + rows(1, 3, "B", WELL)).drop(columns="label")
    result = fannet.audit(scales.model(), frame, no_label=True, group="site", at=5, max_noise=5)
    assert result.require("loss<=25%") and not result.require("loss<=24%")
