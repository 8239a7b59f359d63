"""Tolerances through each operator equal enumeration in onnxruntime, on two noisy features."""

import numpy as np
import pandas as pd
import pytest

import fannet
from fannet.model.runtime import open_session
from tests.model.operators import CASES, WIDTH, build

MAX_NOISE = 40
STEPS = np.mgrid[-MAX_NOISE : MAX_NOISE + 1, -MAX_NOISE : MAX_NOISE + 1].reshape(2, -1).T
LEVELS = np.abs(STEPS).max(axis=1)
# These are built to lose their digits to rounding, which leaves rows borderline.
CANCELLING = {
    "Conv, Mul and Add",
    "MatMul and a large bias",
    "MatMul of repeated values",
    "Sub that cancels",
}


def run(model, rows):
    return open_session(model.SerializeToString()).run(None, {"x": rows.astype(np.float32)})[0]


@pytest.mark.parametrize("case", CASES)
def test_enumeration(case):
    graph, result = build(case)
    probes = run(graph.model(result), np.vstack([np.zeros(WIDTH), np.eye(WIDTH), -np.eye(WIDTH)]))
    moving = np.flatnonzero((probes[1:] != probes[0]).reshape(2, WIDTH, -1).any(axis=(0, 2)))[:2]
    rows = graph.random.normal(0, 0.1, (12, WIDTH))
    rows[:, moving] = graph.random.uniform(-2, 2, (len(rows), 2))
    rows[:4, moving] = graph.random.uniform(0.3, 1, (4, 2))
    rows[4:8] = rows[:4] * graph.random.uniform(0.8, 1.2, (4, WIDTH))
    # Three classes that meet among the first rows, so that noise can break those.
    values = run(graph.model(result), rows)
    weights = graph.weights(values.shape[1], 3)
    model = graph.model(graph.Gemm(result, weights, -values[0::4][:2].mean(axis=0) @ weights))
    labels = run(model, rows).argmax(axis=1)

    expected = []
    for row, label in zip(rows, labels, strict=True):
        noisy = np.tile(row, (len(STEPS), 1))
        noisy[:, moving] += STEPS * np.abs(row[moving]) / 100
        expected.append(
            LEVELS[run(model, noisy).argmax(axis=1) != label].min(initial=MAX_NOISE + 1) - 1
        )
    assert min(expected) < MAX_NOISE

    table = pd.DataFrame(rows).add_prefix("x").assign(label=labels)
    options = {"features": [f"x{j}" for j in moving], "noise": "relative", "jobs": 1}
    for grid in (True, False):
        found = fannet.certify(model, table, grid=grid, **options).to_dict()["rows"]
        for row, tolerance in zip(found, expected, strict=True):
            assert row["tolerance"] <= tolerance
            if case not in CANCELLING:
                assert row["status"] in ("decided", "borderline")
                assert not grid or row["tolerance"] >= tolerance - (row["status"] == "borderline")
