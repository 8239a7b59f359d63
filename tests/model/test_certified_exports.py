"""Tolerances of real exports, against an attack that knows only onnxruntime."""

from functools import cache
from itertools import permutations

import numpy as np
import onnx
import pandas as pd
import pytest

import fannet
from fannet.model.runtime import open_session
from tests.model.graphs import EXPORTS
from tests.model.test_exports import ACCEPTED, HARD, INDEX

MAX_NOISE = 40
TYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "string": object}


def with_raw_scores(model):
    """The model with the result of its last linear operator as its only output."""
    linear = {"Add", "Gemm", "LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
    last = [node for node in model.graph.node if node.op_type in linear][-1]
    for attribute in last.attribute:
        if attribute.name == "post_transform":
            attribute.s = b"NONE"
    del model.graph.output[:]
    model.graph.output.add(name=last.output[-1])
    return model


class Deployed:
    """An export in onnxruntime, with no part of fannet's reader between."""

    def __init__(self, name):
        model = onnx.load(EXPORTS / name / "model.onnx")
        self.session = open_session(model.SerializeToString())
        self.scoring = open_session(with_raw_scores(model).SerializeToString())
        self.inputs = self.session.get_inputs()
        self.table = pd.read_csv(EXPORTS / name / "test.csv").iloc[:, :-1]
        self.numbers = self.table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        self.types = [TYPES[feed.type[len("tensor(") : -1]] for feed in self.inputs]

    def run(self, session, row, noise):
        """The first output for a row under each vector of relative `noise`."""
        centre, first = self.numbers[row], self.inputs[0]
        moves = noise * np.abs(centre) * (1 - 1e-12)
        if len(self.inputs) == 1:
            batch = (centre + moves).astype(self.types[0]).reshape(-1, *first.shape[1:])
            runs = [
                {first.name: x} for x in np.split(batch, len(batch) if first.shape[0] == 1 else 1)
            ]
        else:
            runs = [{}]
            for j, (feed, kind) in enumerate(zip(self.inputs, self.types, strict=True)):
                move = np.trunc(moves[:, j]) if kind is np.int64 else moves[:, j]
                text = [self.table.iloc[row, j]] * len(noise)
                runs[0][feed.name] = np.array(text if kind is object else centre[j] + move, kind)[
                    :, None
                ]
        output = [session.get_outputs()[0].name]
        return np.concatenate([session.run(output, feeds)[0] for feeds in runs])

    def labels(self, row, noise):
        result = self.run(self.session, row, noise)
        if result.dtype.kind != "f":
            return result.ravel()
        return result.argmax(axis=1) if result.shape[1] > 1 else result[:, 0] > 0.5

    def differences(self, row, noise):
        """Each score less each other one: [pairs, ...] for `noise` [..., columns]."""
        scores = self.run(self.scoring, row, noise.reshape(-1, noise.shape[-1]))
        scores = np.hstack([scores, 0 * scores]) if scores.shape[1] == 1 else scores
        pairs = permutations(scores.T, 2)
        return np.array([a - b for a, b in pairs]).reshape(-1, *noise.shape[:-1])

    def climb(self, row, reach, shares, aims):
        """Coordinate search, which drives up the difference `aims[i]` from `reach * shares[i]`."""
        width, shares = shares.shape[1], shares.copy()
        axes, values = np.repeat(range(width), 5), np.tile(np.linspace(-1, 1, 5), width)
        reached, active = np.full(len(aims), -np.inf), np.arange(len(aims))
        while len(active):
            options = np.repeat(shares[active, None], len(axes), axis=1)
            options[:, range(len(axes)), axes] = values
            found = self.differences(row, reach * options)[aims[active], range(len(active))]
            shares[active] = options[range(len(active)), found.argmax(axis=1)]
            improved = found.max(axis=1) > reached[active] + 1e-4
            reached[active] = found.max(axis=1)
            active = active[improved]
        return shares

    def breaks(self, row, level, random, tries=100):
        """Whether the search finds another label, from the best of some points near corners."""
        width, reach = self.numbers.shape[1], level / 100
        trials = random.normal(0, 3, (tries, width)).clip(-1, 1)
        starts = trials[self.differences(row, reach * trials).argmax(axis=1)]
        ends = self.climb(row, reach, starts, np.arange(len(starts)))
        own, *others = self.labels(row, reach * np.vstack([np.zeros(width), ends]))
        return any(other != own for other in others)


@cache
def certified_rows(name):
    folder = EXPORTS / name
    time = {"budget": 1} if name in HARD else {"timeout": 10}
    result = fannet.certify(folder / "model.onnx", folder / "test.csv", jobs=1, **time)
    return result.to_dict()["rows"]


@pytest.mark.parametrize("name", ACCEPTED)
def test_no_attack_breaks_a_proven_box(name):
    rows = certified_rows(name)
    assert [row["predicted"] for row in rows] == [str(p) for p in INDEX[name]["predictions"]]
    correct = [row for row in rows if row["status"] != "misclassified"]
    decided = sum(row["status"] == "decided" for row in correct)
    assert name in HARD or decided >= 0.95 * len(correct)

    deployed, random = Deployed(name), np.random.default_rng(0)
    for row in correct:
        assert not (row["tolerance"] and deployed.breaks(row["row"], row["tolerance"], random))


def test_the_same_attack_breaks_boxes_two_levels_wider():
    broken = []
    for name in ACCEPTED:
        deployed, random = Deployed(name), np.random.default_rng(0)
        for row in certified_rows(name):
            if row["status"] == "decided" and row["tolerance"] < MAX_NOISE:
                broken.append(deployed.breaks(row["row"], row["tolerance"] + 2, random))
    assert np.mean(broken) >= 0.9
