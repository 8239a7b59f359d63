import json

import numpy as np
import onnx
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import FixedThresholdClassifier

import fannet
from fannet.mitigation.rebalancing import run
from fannet.mitigation.rebalancing.tuning import Plan
from fannet.model.loading import load_model
from tests.mitigation.rebalancing import lopsided
from tests.mitigation.rebalancing.lopsided import OPTIONS
from tests.model.graphs import EXPORTS


@pytest.fixture(autouse=True)
def short_plan(monkeypatch):
    monkeypatch.setattr(run, "Plan", lambda **given: Plan(rounds=2, steps=30, **given))


def certified(model, rows):
    by_class = fannet.certify(model, rows, **OPTIONS).by_class.values()
    return [own.certified_by_level()[1:, 0].mean() / len(own) for own in by_class]


def test_the_weak_class_gains_on_rows_that_it_never_saw():
    result = fannet.rebalance(lopsided.model(), lopsided.rows(), **OPTIONS)
    fresh = lopsided.rows(seed=1)
    before, after = certified(lopsided.model(), fresh), certified(result.model, fresh)
    assert min(after) > min(before) + 0.3
    assert np.ptp(after) < np.ptp(before) / 2
    assert np.mean(after) >= np.mean(before)


def test_the_printed_figures_are_those_of_the_file(tmp_path):
    rows, out = lopsided.rows(), tmp_path / "new.onnx"
    found = fannet.rebalance(lopsided.model(3.5), rows, out=out, **OPTIONS).to_dict()
    json.dumps(found, allow_nan=False)
    proven = [ends[0] for ends in found["after"]["certified"].values()]
    assert proven == pytest.approx(certified(out, rows))

    cells = rows[["a", "b"]].to_numpy()
    old, new = load_model(lopsided.model(3.5)), load_model(out)
    changed = np.flatnonzero(old.predict(cells) != new.predict(cells)).tolist()
    assert [row["row"] for row in found["changed"]] == changed != []
    chance = 1 / (1 + np.exp(-new.scorer.evaluate(cells) @ [-1, 1]))
    assert found["after"]["brier"] == pytest.approx(
        brier_score_loss(rows["label"] == "ill", chance)
    )


def test_groups_are_levelled_up_within_each_class():
    result = fannet.rebalance(lopsided.model(0), lopsided.rows_by_site(), group="site", **OPTIONS)
    assert "ill, site B" in result.before.sides.names
    assert result.after.standing.gap < result.before.standing.gap / 2
    assert result.after.standing.weakest > result.before.standing.weakest


def test_the_same_seed_gives_the_same_file_whatever_the_jobs():
    first, second = (
        fannet.rebalance(lopsided.model(), lopsided.rows(), **(OPTIONS | {"jobs": jobs})).model
        for jobs in (1, 2)
    )
    assert first == second


def test_a_model_that_cannot_be_bettered_is_handed_back():
    options = OPTIONS | {"max_noise": 1}
    result = fannet.rebalance(lopsided.model(0), lopsided.rows(), **options)
    assert (result.improved, result.model, result.changed) == (False, lopsided.model(0), [])
    assert "Found nothing better" in result._repr_html_()


@pytest.mark.parametrize("allowance", [0, 0.02])
def test_equality_is_not_bought_with_recall(allowance):
    """A tenth of the well lie just under the boundary, where any move would lose them."""
    rows = lopsided.rows().assign(b=0.0)
    rows.loc[0:6:2, "a"] = 2.9
    result = fannet.rebalance(lopsided.model(), rows, recall_allowance=allowance, **OPTIONS)
    assert result.after.recall == {"well": 1, "ill": 1}


def test_a_larger_allowance_lets_recall_go():
    rows = lopsided.rows().assign(b=0.0)
    rows.loc[0:6:2, "a"] = 2.9
    result = fannet.rebalance(lopsided.model(), rows, recall_allowance="50%", **OPTIONS)
    assert result.after.recall == {"well": 0.9, "ill": 1}


def test_an_estimators_names_and_threshold_go_into_the_file():
    rows = lopsided.rows()
    estimator = FixedThresholdClassifier(LogisticRegression(), threshold=0.02)
    estimator.fit(rows[["b", "a"]], rows["label"])
    result = fannet.rebalance(estimator, rows, **OPTIONS)
    new = load_model(result.model)
    assert result.improved
    assert (new.classes, [column.name for column in new.columns]) == (("ill", "well"), ["b", "a"])
    assert new.threshold.value == 0.02


@pytest.mark.parametrize("name", ["sk_columns_messy_mlp", "pt_dynamo_external_data"])
def test_an_export_keeps_its_inputs_and_outputs(name, tmp_path):
    model, table, out = (
        EXPORTS / name / "model.onnx",
        EXPORTS / name / "test.csv",
        tmp_path / "m.onnx",
    )
    result = fannet.rebalance(model, table, out=out, jobs=1, max_noise=10, timeout=0.02)
    old, new = onnx.load(model).graph, onnx.load(out).graph
    assert (new.input, new.output) == (old.input, old.output)
    assert fannet.certify(out, table, max_noise=1).accuracy == result.after.accuracy


def test_a_large_table_is_judged_on_some_of_its_rows():
    result = fannet.rebalance(lopsided.model(), lopsided.rows(2500), **OPTIONS)
    assert (result.improved, len(result.after.rows)) == (True, 2000)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (lopsided.rows().iloc[::2], {}, "no row of 'ill'"),
        (lopsided.rows(4), {}, "nothing to compare"),
        (lopsided.rows(), {"recall_allowance": 5}, "--recall-allowance"),
        (lopsided.rows_by_site(), {"group": ["site", "b:0"]}, "one --group"),
    ],
)
def test_what_cannot_be_repaired_is_refused(rows, options, message):
    with pytest.raises(fannet.InputError, match=message):
        fannet.rebalance(lopsided.model(), rows, **OPTIONS, **options)
