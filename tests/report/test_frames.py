import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fannet


@pytest.fixture(scope="module")
def clinic():
    """A model, and a table with ids, missing cells, and a category that the model never saw."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.uniform(2, 20, 60), "ward": np.resize(["x", "y"], 60)})
    labels = np.where(table.a + random.normal(0, 2, 60) > 10, "ill", "well")
    table["b"] = np.where(np.arange(60) % 4, random.uniform(1, 2, 60), np.nan)
    steps = make_column_transformer(
        (SimpleImputer(), ["a", "b"]), (OneHotEncoder(handle_unknown="ignore"), ["ward"])
    )
    model = make_pipeline(steps, LogisticRegression()).fit(table, labels)
    table.loc[::3, "ward"] = "z"
    return model, table.assign(name=[f"p{k}" for k in range(60)], label=labels)


@pytest.mark.parametrize("levels", [{}, {"step": 0.5}, {"step": 1e-3, "max_noise": 1e-3}])
def test_the_frame_holds_what_the_records_do(clinic, levels):
    result = fannet.certify(*clinic, id="name", jobs=1, **levels)
    frame = result.to_frame()
    lines = frame.astype(object).where(frame.notna(), None).to_dict("records")
    for line, record in zip(lines, result.to_dict()["rows"], strict=True):
        found = record.pop("counterexample") or {}
        del record["close_call"]
        assert line == {
            **record,
            "counterexample_level": found.get("level"),
            "counterexample_predicted": found.get("predicted"),
            **{f"counterexample.{n}": found.get("input", {}).get(n) for n in ("a", "ward", "b")},
        }


def test_changing_the_frame_leaves_the_result_alone(clinic):
    result = fannet.certify(*clinic, id="name", jobs=1)
    before, frame = result.to_dict(), result.to_frame()
    frame.loc[:, ["row", "tolerance", "counterexample.a"]] = 0
    frame.loc[:, "reason"] = "changed"
    assert result.to_dict() == before


def test_editing_a_frame_changes_neither_the_result_nor_another_frame():
    table = pd.DataFrame({"a": [9.0, 11.0, 90.0], "b": [1.0, 1.0, 1.0], "label": [0, 1, 1]})
    model = LogisticRegression(C=100).fit(table[["a", "b"]], table.label)
    result = fannet.certify(model, table, jobs=1)
    records, expected = result.to_dict(), result.to_frame().copy()
    assert expected["counterexample.a"].isna().tolist() == [False, False, True]
    for _ in range(2):
        edited = result.to_frame()
        pd.testing.assert_frame_equal(edited, expected)
        edited.loc[0, "counterexample.a"] = -1.0
        edited.fillna({"counterexample.b": 0.0}, inplace=True)
    assert result.to_dict() == records
