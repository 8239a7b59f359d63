import numpy as np
import pandas as pd
import pytest

import fannet
from fannet.files import bundled_folder

IRIS = bundled_folder("models") / "iris"


def table(rows=40):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(10, 1, (rows, 4)), columns=list("abcd"))
    return frame.assign(label=np.where(frame["c"] > 10, "ill", "well"))


@pytest.mark.parametrize("preset", ["default", "iris", "leukemia"])
def test_each_preset_writes_a_model_with_its_names(preset, tmp_path):
    trained = fannet.train(IRIS / "train.csv", preset=preset, seed=1, out=tmp_path / "m.onnx")
    shuffled = pd.read_csv(IRIS / "test.csv").iloc[:, ::-1]
    result = fannet.certify(tmp_path / "m.onnx", shuffled, max_noise=1)
    assert result.study.model.classes == ("setosa", "versicolor", "virginica")
    assert min(result.accuracy, trained.accuracy) > 0.8


def test_held_out_rows_reach_neither_the_selection_nor_the_network():
    frame, options = table(), {"select": 2, "validation": 0.25, "epochs": 3}
    first = fannet.train(frame, **options)
    frame.loc[first.held_out, ["a", "b"]] = (
        1000 * (frame.loc[first.held_out, ["label"] * 2] == "ill").to_numpy()
    )
    assert first.features[0] == "c"
    assert first.held_out.sum() == 10
    assert fannet.train(frame, **options).model == first.model


def test_a_patients_rows_are_held_out_together():
    frame = table().assign(patient=np.arange(40) // 4)
    held = fannet.train(frame, id="patient", validation=0.3, epochs=1).held_out.reshape(10, 4)
    assert held.any()
    assert (held.all(axis=1) == held.any(axis=1)).all()


def test_synthetic_rows_are_neither_a_feature_nor_held_out():
    frame = table()
    frame.insert(0, "synthetic", np.arange(40) // 20)
    trained = fannet.train(frame, validation=0.5, epochs=1)
    assert trained.features == tuple("abcd")
    assert trained.held_out[:20].any()
    assert not trained.held_out[20:].any()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"label": "ill"}, {}, "1 class in 40 rows"),
        ({}, {"label": "a", "ignore": "label"}, "40 classes in 40 rows"),
        ({"a": 1.0}, {"select": 4}, "only 3 vary"),
        ({"a": np.nan}, {}, "column 'a'"),
        ({"a": 1e39}, {}, "too large"),
        ({}, {"hidden": "4,0"}, "--hidden takes"),
        ({}, {"hidden": [4096] * 3}, "weights"),
        ({}, {"preset": "leukemia", "hidden": "4,4"}, "one hidden layer"),
    ],
)
def test_bad_input_gets_a_message(change, options, message):
    with pytest.raises(fannet.InputError, match=message):
        fannet.train(table().assign(**change), **options)
