"""Each proof about a network with layer normalisation holds in onnxruntime, and passes `check`."""

import numpy as np
import pandas as pd
import pytest

import fannet
from tests.differential.random_graphs import HEADS, Case, session
from tests.differential.scan import seeds
from tests.differential.test_graphs import scanned_proofs
from tests.model.graphs import Graph
from tests.model.normalised import ACTIVATIONS, FORMS, scores

USUAL_HEADS = ["logits", "one logit", "one probability", "Softmax", "LogSoftmax", "Greater"]


class RowByRow:
    """The last bits of onnxruntime's `ReduceMean` depend on a row's place in the batch. That can
    undo a counterexample at the very edge, which is that of the batch's first row."""

    def __init__(self, model):
        self._session = session(model)

    def run(self, outputs, feeds):
        rows = [self._session.run(outputs, {"x": row[None].copy()})[0] for row in feeds["x"]]
        return [np.vstack(rows)]


def generate(seed):
    g = Graph(("N", 3))
    g.random = random = np.random.default_rng(seed)
    form = FORMS[seed % len(FORMS)]
    layers = [[form], [form, None], [None, form], [form, random.choice(FORMS)]][random.integers(4)]
    options = {
        "width": int(random.integers(2, 7)),
        "activation": random.choice([*ACTIVATIONS, lambda g, x: g.Tanh(x)]),
        "epsilon": float(random.choice([1e-3, 1e-5, 1e-12])),
    }
    z, head = scores(g, layers, inputs=3, **options), str(random.choice(USUAL_HEADS))
    rows = pd.DataFrame(random.normal(0, 2, (3, 3))).add_prefix("x")
    (values,) = session(g.model(z)).run(None, {"x": rows.to_numpy(np.float32)})
    centred = g.Add(z, 0.1 * g.weights(3) - values.mean(axis=0))
    model = g.model(HEADS[head][0](g, centred))
    return Case(model, [head], rows, list(rows), np.dtype(np.float32), RowByRow(model))


@pytest.mark.parametrize("seed", seeds(10))
def test_no_proof_is_refuted(seed, tmp_path, record_property):
    case = generate(seed)
    record_property("proofs", scanned_proofs(case))
    table = case.rows.assign(label=case.predict(case.rows))
    options = {"label": "label", "noise": "relative", "max_noise": 40, "timeout": 0.5, "jobs": 1}
    fannet.certify(case.model, table, certificate=tmp_path / "proof", **options)
    assert fannet.check(tmp_path / "proof", case.model, table, jobs=1)
