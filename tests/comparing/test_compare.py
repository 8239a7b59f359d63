import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import fannet
from fannet.comparing.changes import Holding, change_among, paired_interval
from fannet.importers.writer import dense_model
from fannet.report.document import TextTable, to_html

VALUES = [80.0, 93, 97, 104, 108, 112, 130, 87]
TABLE = pd.DataFrame({"a": VALUES, "b": VALUES, "site": list("ppppqqqq")}).assign(
    label=["well", "well", "well", "ill", "ill", "ill", "ill", "well"]
)


def above(cut, column):
    return dense_model(
        [[[0], [1]]], [[0, -cut]], feature_names=[column], class_names=["well", "ill"]
    )


MODELS = {"old": above(100, "a"), "new": above(103, "b")}
"""At ±5%, `old` loses 97 and 104. `new` loses 104 and 108."""


def test_equal_totals_show_the_patients_lost_and_gained():
    result = fannet.compare(MODELS, TABLE, at=5, group="site", features=["a", "b"])
    record = result.to_dict()
    (pair,) = record["pairs"]
    assert [model["certified"] for model in record["models"]] == [[6, 6], [6, 6]]
    assert [model["certified_sensitivity"] for model in record["models"]] == [0.75, 0.5]
    assert (pair["lost"], pair["gained"], pair["state"]) == (1, 1, "cannot_tell")
    lost = {(side["group"], side["label"]) for side in pair["sides"] if side["lost"]}
    assert lost == {(None, "ill"), ("q", None), ("q", "ill")}


def test_the_gate_holds_every_class_and_group_and_gains_offset_nothing():
    result = fannet.compare(MODELS, TABLE, at=5, group="site")
    assert result.require_lost("34%")
    assert result.require_lost("25%").failures == ("new loses 1 of 3 rows of class ill in site q.",)
    assert fannet.compare(MODELS, TABLE, at=5, group="site", min_group=4).require_lost("25%")


def test_a_model_that_calls_everyone_well_is_not_better():
    values = np.r_[np.linspace(96, 99.9, 300), np.full(40, 130.0)]
    table = pd.DataFrame({"a": values, "label": np.where(values > 100, "ill", "well")})
    (pair,) = fannet.compare([above(100, "a"), above(1e6, "a")], table, at=5).pairs
    assert (pair.gained, pair.lost, pair.state) == (300, 40, "mixed")


def test_one_noise_file_serves_models_that_read_different_columns():
    both = dense_model(
        [[[0, 0], [1, 1e-3]]], [[0, -100]], feature_names=["a", "c"], class_names=["well", "ill"]
    )
    sheet = pd.DataFrame({"feature": ["a", "b"], "noise": ["5%", "5%"]})
    (pair,) = fannet.compare(
        [both, MODELS["new"]], TABLE.assign(c=1.0), noise_file=sheet, label="label"
    ).pairs
    assert (pair.lost, pair.gained) == (1, 1)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_figures_are_scikit_learns(classes):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(1, 6, (200, 2)).astype(float), columns=["a", "b"])
    labels = pd.qcut(rows.a + random.normal(size=200), classes, labels=False)
    logistic, svm = LogisticRegression().fit(rows, labels), LinearSVC().fit(rows, labels)
    first, other = fannet.compare([logistic, svm], rows.assign(label=labels), at=1).to_dict()[
        "models"
    ]
    shares = logistic.predict_proba(rows)
    assert first["accuracy"] == logistic.score(rows, labels)
    if classes == 3:
        assert first["auc"] == pytest.approx(
            metrics.roc_auc_score(labels, shares, multi_class="ovr")
        )
        return
    assert first["auc"] == pytest.approx(metrics.roc_auc_score(labels, shares[:, 1]))
    assert first["brier"] == pytest.approx(metrics.brier_score_loss(labels, shares[:, 1]), abs=1e-6)
    assert other["auc"] == pytest.approx(metrics.roc_auc_score(labels, svm.decision_function(rows)))
    assert other["brier"] is None


@pytest.mark.parametrize(
    ("patients", "repeats", "lost", "gained"),
    [
        (20, 1, 0.1, 0.02),
        (60, 1, 0.3, 0.2),
        (200, 1, 0.01, 0.0),
        (500, 1, 0.03, 0.03),
        (40, 4, 0.1, 0.2),
    ],
)
def test_the_paired_interval_holds_the_true_difference(patients, repeats, lost, gained):
    """Summed over every table that can be drawn, since simulation would only estimate that."""
    from scipy.stats import multinomial

    counts = np.argwhere(np.ones((min(patients, 60) + 1,) * 2))
    counts = np.column_stack([counts, patients - counts.sum(axis=1)])
    counts = counts[counts[:, 2] >= 0]
    chances = multinomial.pmf(counts, patients, [lost, gained, 1 - lost - gained])
    owners, covered = np.arange(patients).repeat(repeats), 0.0
    for own, chance in zip(counts[chances > 1e-6], chances[chances > 1e-6], strict=True):
        low, high = paired_interval(np.repeat([-1, 1, 0], own * repeats), owners)
        covered += chance * (low <= gained - lost <= high)
    assert covered >= 0.95


def test_open_rows_widen_the_interval_and_count_against_the_gate():
    everyone = np.ones(100, bool)
    first, other = Holding(~everyone, everyone), Holding(np.arange(100) < 60, np.arange(100) < 60)
    change = change_among(everyone, first, other, np.arange(100))
    assert (change.lost, change.lost_at_most, change.direction) == (0, 40, 0)
    assert (change.gained, change.gained_at_most, change.difference_range) == (0, 60, (-0.4, 0.6))


def test_an_open_row_is_not_said_to_be_lost(tmp_path):
    table = pd.DataFrame({"a": [80, 100 - 1e-14, 130], "label": ["well", "well", "ill"]})
    models = {"old": above(110, "a"), "new": above(105, "a")}
    result = fannet.compare(models, table, at=5, out=tmp_path)
    (pair,) = result.to_dict()["pairs"]
    assert (pair["lost"], pair["lost_at_most"], pair["open"]) == (0, 1, 1)
    assert "It loses 0 to 1 of 2 patients of class well." in pair["verdict"]
    assert "that is -33.4 to +0.0 (" in pair["verdict"]
    assert pd.read_csv(tmp_path / "changed.csv").change.tolist() == ["open"]


@pytest.mark.parametrize("positive", ["ill", "well"])
def test_the_mean_risk_is_that_of_the_positive_class(positive):
    model = LogisticRegression(C=0.01).fit(TABLE[["a"]], TABLE.label)
    result = fannet.compare([model, model], TABLE, at=5, group="site", positive=positive)
    risks = model.predict_proba(TABLE[["a"]])[:, list(model.classes_).index(positive)]
    sides = result.to_dict()["models"][0]["sides"]
    site = next(side for side in sides if (side["group"], side["label"]) == ("p", None))
    assert site["mean_risk"] == pytest.approx(risks[:4].mean())
    assert site["observed"] == (TABLE.label[:4] == positive).mean()
    assert f"Mean risk of {positive} (true share 50.0%)" in to_html(result.summary())


def test_the_files_name_the_changed_rows_and_the_page_holds_no_values(tmp_path):
    table = TABLE.assign(who=[f"<b>patient{k}" for k in range(8)])
    fannet.compare(
        {"<i>old": MODELS["old"], "new": MODELS["new"]}, table, at=5, id="who", out=tmp_path
    )
    changed, page = (
        pd.read_csv(tmp_path / "changed.csv"),
        (tmp_path / "comparison.html").read_text(),
    )
    assert changed[["id", "change"]].to_numpy().tolist() == [
        ["<b>patient2", "gained"],
        ["<b>patient4", "lost"],
    ]
    assert "patient2" not in page
    assert "&lt;i&gt;old" in page
    assert json.loads((tmp_path / "comparison.json").read_text())["format"] == 1


def test_models_with_other_classes_are_refused():
    swapped = dense_model(
        [[[1], [0]]], [[-100, 0]], feature_names=["a"], class_names=["ill", "well"]
    )
    with pytest.raises(fannet.InputError, match="same classes in the same order"):
        fannet.compare([MODELS["old"], swapped], TABLE, at=5)


def cohort(*parts):
    """Each part is so many rows, with their value, label and site."""
    rows = [rest for count, *rest in parts for _ in range(count)]
    return pd.DataFrame(rows, columns=["a", "label", "site"])


def told(table, *cuts, **options):
    models = {f"cut{cut}": above(cut, "a") for cut in cuts}
    return fannet.compare(models, table, at=1, label="label", **options).to_dict()["pairs"][0]


@pytest.mark.parametrize(
    ("lost", "gained", "state"),
    [(2, 60, "better"), (30, 0, "worse"), (57, 24, "mixed"), (3, 3, "cannot_tell")],
)
def test_every_verdict_names_those_who_lose_before_those_who_gain(lost, gained, state):
    table = cohort(
        (lost, 110.0, "ill", "p"), (100 - lost, 150.0, "ill", "p"),
        (gained, 110.0, "well", "p"), (80 - gained, 50.0, "well", "p"),
    )  # fmt: skip
    pair = told(table, 100, 120)
    before_gains = pair["verdict"].split("It gains")[0]
    assert pair["state"] == state
    assert f"It loses {lost} of 100 patients of class ill." in before_gains
    assert ("for class ill" in before_gains) == (lost > 10)


def test_a_group_that_loses_heads_a_better_verdict_unless_it_may_be_chance():
    def pair(lost):
        others = [(20, 150.0, "ill", f"s{k}") for k in range(20)]
        own = [(lost, 110.0, "ill", "q"), (20 - lost, 150.0, "ill", "q")]
        gains = [(lost, 90.0, "ill", "p"), (200, 110.0, "well", "p")]
        table = cohort(*others, *own, *gains).assign(b=lambda t: t.a.where(t.a != 90, 150.0))
        models = {"old": above(100, "a"), "new": above(120, "b")}
        return fannet.compare(models, table, at=1, group="site", label="label").to_dict()["pairs"][
            0
        ]

    clear, doubtful = pair(18), pair(6)
    assert (clear["state"], doubtful["state"]) == ("better", "better")
    assert "but clearly worse for site q and class ill in site q." in clear["verdict"]
    assert "clearly" not in doubtful["verdict"]
    assert "6 of 20 patients of class ill in site q" in doubtful["verdict"]


def test_a_patient_with_several_rows_is_lost_once():
    table = cohort((4, 110.0, "ill", "p"), (2, 150.0, "ill", "p"), (1, 50.0, "well", "p"))
    pair = told(table.assign(who=list("aaabbcd")), 100, 120, id="who")
    assert "It loses 2 of 3 patients of class ill (in 4 of 6 rows)." in pair["verdict"]


def test_patients_who_turn_wrong_are_named_though_they_were_never_certified():
    pair = told(cohort((3, 100.5, "ill", "p"), (2, 50.0, "well", "p")), 100, 120)
    assert pair["lost"] == 0
    assert "wrong where cut100 is right for 3 of 3 patients of class ill." in pair["verdict"]


def test_models_of_one_name_are_told_apart_by_what_differs():
    model = LogisticRegression(C=0.01).fit(TABLE[["a"]], TABLE.label)
    other = LogisticRegression(C=1).fit(TABLE[["a"]], TABLE.label)

    def opening(models, each=None):
        return fannet.compare(models, TABLE, at=5, each=each).summary()[1].text

    text = opening([model, model], [{}, {"threshold": 0.8}])
    assert text.endswith("LogisticRegression (2) gives class well above a score of 0.8.")
    assert opening([model, other]).count("SHA-256") == 2
    assert opening([model, model]).endswith("are the same model.")


def test_several_models_are_ranked_by_their_weakest_class():
    table = cohort((50, 90.0, "well", "p"), (10, 110.0, "well", "p"), (5, 115.0, "ill", "p"))
    cuts = {"all well": 200, "low": 100, "best": 112.5, "low again": 101}
    models = {name: above(cut, "a") for name, cut in cuts.items()}
    result = fannet.compare(models, table, at=1, label="label")
    assert [model["rank"] for model in result.to_dict()["models"]] == [4, 2, 1, 2]
    ranking = next(block for block in result.summary() if isinstance(block, TextTable))
    assert [line[0] for line in ranking.rows] == [
        "1. best",
        "2. low",
        "2. low again",
        "4. all well",
    ]


def test_a_failed_gate_is_a_short_table_that_rounds_harm_up():
    sites = [(1, 110.0, "ill", f"s{k}") for k in range(27)]
    table = cohort(*sites, (130, 150.0, "ill", "p"), (5, 50.0, "well", "p"))
    models = {"old": above(100, "a"), "new": above(120, "a")}
    gate = fannet.compare(models, table, at=1, group="site", label="label").require_lost("2%")
    _, faults, rest = gate.summary()
    assert faults.rows[0] == ["new", "class ill", "27 of 157", "17.2%"]
    assert len(faults.rows) == 8 and "47 other cases" in rest.text
