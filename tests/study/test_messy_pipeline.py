import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fannet


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "age": random.integers(20, 80, 30),
            "sex": random.choice(["F", "M"], 30),
            "body mass": random.normal(27, 4, 30).round(1),
        }
    )
    rows["label"] = np.where(rows["age"] + 4 * rows["body mass"] > 158, "ill", "well")
    rows.loc[::5, "body mass"] = np.nan
    return rows


@pytest.fixture(scope="module")
def pipeline(rows):
    columns = make_column_transformer(
        (StandardScaler(), ["age"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["body mass"]),
        (OneHotEncoder(), ["sex"]),
    )
    return make_pipeline(columns, LogisticRegression()).fit(rows.iloc[:, :3], rows["label"])


@pytest.mark.parametrize("limited", [False, True])
def test_counterexamples_keep_categories_and_gaps(pipeline, rows, limited):
    errors = pd.DataFrame({"feature": ["age", "body mass"], "noise": [9, 3], "min": [18, 12]})
    record = fannet.certify(pipeline, rows, noise_file=errors if limited else None).to_dict()
    assert record["fixed"] == {"sex": "a category"}
    assert (record["missing_cells"], record["complete_rows"]["count"]) == (6, 24)
    assert {row["status"] for row in record["rows"]} <= {"decided", "misclassified"}

    found = {row["row"]: row["counterexample"] for row in record["rows"] if row["counterexample"]}
    noisy = pd.DataFrame([example["input"] for example in found.values()], index=list(found))
    original = rows.loc[list(found)]
    assert (pipeline.predict(noisy) != original["label"]).all()
    assert noisy["sex"].tolist() == original["sex"].tolist()
    assert noisy["body mass"].isna().any()
    assert noisy["body mass"].isna().tolist() == original["body mass"].isna().tolist()
    assert not limited or noisy["age"].min() >= 18


def test_a_pipeline_takes_a_file_too(pipeline, rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv")
    from_file = fannet.certify(pipeline, tmp_path / "rows.csv", features="body mass")
    from_frame = fannet.certify(pipeline, rows, features="body mass")
    assert from_file.figures.proven.tolist() == from_frame.figures.proven.tolist()
