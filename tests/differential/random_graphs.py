"""Seeded ONNX classifiers: an input stage, two blocks of operators and a head, with rows."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from onnx import TensorProto, helper

from tests.model.graphs import Graph
from tests.model.operators import CASES, WIDTH
from tests.model.rewritten import ALLOWED_FOR, NEARLY_ONE, REFUSED

ML = "ai.onnx.ml"
BLOCKS = {**CASES, **ALLOWED_FOR, **REFUSED}
INPUT_TYPES = [np.float32, np.float64, np.float32, np.float64, np.int32, np.int64]

# Put straight after a block, these meet its last operator in the optimiser.
ENTRYWISE = [
    lambda g, x: g.Relu(x),
    lambda g, x: g.Tanh(x),
    lambda g, x: g.Sigmoid(x),
    lambda g, x: g.HardSigmoid(x, alpha=0.4),
    lambda g, x: g.LeakyRelu(x, alpha=-0.2),
    lambda g, x: g.Clip(x, -0.3, 1.5),
    lambda g, x: g.Clip(x, "", 0.8),
    lambda g, x: g.Mul(g.weights(), x),
    lambda g, x: g.Mul(x, NEARLY_ONE),
    lambda g, x: g.Div(x, 0.7),
    lambda g, x: g.Add(x, g.weights(1)),
    lambda g, x: g.Sub(0.0, x),
    lambda g, x: g.Sum(x, x),
    lambda g, x: g.Mul(x, g.CastLike(g.Constant(value_float=0.3), x)),
    lambda g, x: g.Add(x, g.CastLike(g.ConstantOfShape(g.Shape(x)), x)),
    lambda g, x: g.CastLike(g.Cast(x, to=TensorProto.FLOAT), 0.0),
]


def session(model):
    """onnxruntime as a user starts it, with every optimisation on."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _kind(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _probability(g, z):
    return g.Sigmoid(g.Gather(z, [0], axis=1))


def _both_probabilities(g, z):
    p = _probability(g, z)
    return g.Concat(g.Sub(1.0, p), p, axis=1)


def _normalised(g, x):
    return g.Normalizer(x, norm="L1", domain=ML)


def _linear_classifier(g, z):
    return g.LinearClassifier(
        z,
        coefficients=np.eye(3).ravel().tolist(),
        intercepts=[0.0] * 3,
        classlabels_ints=[0, 1, 2],
        post_transform=str(g.random.choice(["NONE", "LOGISTIC", "SOFTMAX"])),
        results=2,
    )[0]


def _support_vectors(g, z):
    return g.SVMClassifier(
        z,
        support_vectors=g.weights(6).tolist(),
        vectors_per_class=[1, 1],
        coefficients=[1.0, -1.0],
        rho=[0.0],
        kernel_type="LINEAR",
        kernel_params=[1.0, 0.0, 3.0],
        classlabels_ints=[0, 1],
        results=2,
        domain=ML,
    )[0]


def _highest(shown):
    return shown.argmax(axis=1)


def _label(shown):
    return shown[:, 0].astype(int)


# Each head takes three scores. Its second part is how a user reads the label from its output.
HEADS = {
    "logits": (lambda g, z: z, _highest),
    "one logit": (lambda g, z: g.Gather(z, [0], axis=1), lambda shown: _label(shown > 0)),
    "one probability": (_probability, lambda shown: _label(shown > 0.5)),
    "both probabilities": (_both_probabilities, _highest),
    "a sigmoid per class": (lambda g, z: g.Sigmoid(z), _highest),
    "Softmax": (lambda g, z: g.Softmax(z), _highest),
    "LogSoftmax": (lambda g, z: g.LogSoftmax(z), _highest),
    "Log": (lambda g, z: g.Log(g.Softmax(z)), _highest),
    "ArgMax": (lambda g, z: g.ArgMax(g.Softmax(z), axis=1), _label),
    "a label lookup": (
        lambda g, z: g.ArrayFeatureExtractor([7, 3, 5], g.ArgMax(z, axis=1, select_last_index=1)),
        _label,
    ),
    "Greater": (lambda g, z: g.Greater(_probability(g, z), 0.3), _label),
    "GreaterOrEqual": (lambda g, z: g.GreaterOrEqual(0.6, _probability(g, z)), _label),
    "Less": (lambda g, z: g.Less(g.Gather(z, [0], axis=1), g.Gather(z, [1], axis=1)), _label),
    "LessOrEqual": (lambda g, z: g.LessOrEqual(g.Gather(z, [0], axis=1), 0.1), _label),
    "Round": (lambda g, z: g.Round(_probability(g, z)), _label),
    "Normalizer": (lambda g, z: _normalised(g, g.Softmax(z)), _highest),
    "Normalizer of two": (lambda g, z: _normalised(g, _both_probabilities(g, z)), _highest),
    "Normalizer of one": (
        lambda g, z: _normalised(g, _probability(g, z)),
        lambda shown: _label(shown > 0.5),
    ),
    "ZipMap": (
        lambda g, z: g.ZipMap(
            g.Cast(g.Softmax(z), to=TensorProto.FLOAT), classlabels_int64s=[0, 1, 2]
        ),
        _highest,
    ),
    "LinearClassifier": (_linear_classifier, _label),
    "SVMClassifier": (_support_vectors, _label),
}


class Case(NamedTuple):
    """`parts` names the blocks and the head. `noisy` are the columns that are not categories."""

    model: onnx.ModelProto
    parts: list[str]
    rows: pd.DataFrame
    noisy: list[str]
    dtype: np.dtype
    runtime: onnxruntime.InferenceSession

    def predict(self, rows):
        cells = rows.to_numpy(float)
        if self.dtype.kind == "i":  # Whole numbers move by whole steps that stay within the level.
            centres = self.rows.loc[rows.index].to_numpy(float)
            cells = centres + np.trunc(cells - centres)
        (shown,) = self.runtime.run(None, {"x": cells.astype(self.dtype)})
        if isinstance(shown, list):
            shown = np.array([list(row.values()) for row in shown])
        return HEADS[self.parts[-1]][1](shown.reshape(len(rows), -1))


def _input_stage(g, rows, dtype):
    """The graph's input as floats. It may give `rows` missing cells or a categorical column."""
    stage, single = g.random.choice(["plain", "plain", "missing", "category"]), TensorProto.FLOAT
    x, noisy = g.x, list(rows)
    if stage == "missing" and dtype.kind == "f":
        rows.iloc[-1, 0] = np.nan
        if dtype == np.float32 and g.random.integers(2):
            x = g.Imputer(x, imputed_value_floats=[0.5], replaced_value_float=np.nan)
        else:
            x = g.Where(g.IsNaN(x), g.Cast(0.5, to=_kind(dtype)), x)
    elif stage == "category":
        rows[noisy.pop()] = g.random.integers(0, 3, len(rows))
        codes = g.Cast(g.Slice(x, [-1], [99], [1]), to=TensorProto.INT64)
        if g.random.integers(2):
            encoded = g.Flatten(g.OneHotEncoder(codes, cats_int64s=[0, 1, 2]))
        else:
            encoded = g.LabelEncoder(codes, keys_int64s=[0, 1, 2], values_floats=[0.5, -1.0, 2.0])
        x = g.Concat(g.Cast(g.Slice(x, [0], [-1], [1]), to=single), encoded, axis=1)
    return g.CastLike(x, 0.0), noisy


def _layer(g, x, outputs, cells):
    """A dense layer whose results on `cells` are centred and of about unit size."""
    (values,) = session(g.model(x)).run(None, {"x": cells})
    values = values.astype(float)
    weight = g.weights(values.shape[1], outputs)
    weight /= (values @ weight).std() + 1e-3
    bias = 0.3 * g.weights(outputs) - (values @ weight).mean(axis=0)
    return g.Gemm(x, weight, bias) if g.random.integers(2) else g.Add(g.MatMul(x, weight), bias)


def _draw(random, dtype):
    width = int(random.integers(2, 5))
    g = Graph(("N", width), dtype)
    g.random = random
    g.dtype = np.dtype(np.float32 if dtype == np.float32 else random.choice(["f4", "f8", "f8"]))
    values = random.normal(0, 2, (3, width))
    rows = pd.DataFrame(np.round(5 * values) if dtype.kind == "i" else values).add_prefix("x")
    x, noisy = _input_stage(g, rows, dtype)
    cells = rows.to_numpy().astype(dtype)

    parts = random.choice(list(BLOCKS), 2).tolist()
    for name in parts:
        g.x = _layer(g, x, WIDTH, cells)
        x = BLOCKS[name](g) if g.dtype == np.float32 else g.CastLike(BLOCKS[name](g), 0.0)
        for place in random.integers(len(ENTRYWISE), size=random.integers(3)):
            x = ENTRYWISE[place](g, x)
        x = g.Flatten(x)
    head = str(random.choice(list(HEADS)))
    model = g.model(HEADS[head][0](g, _layer(g, x, 3, cells)))
    return Case(model, [*parts, head], rows, noisy, dtype, session(model))


def generate(seed):
    """Draws again while onnxruntime lacks a kernel, as it does for many operators in float64."""
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    random = np.random.default_rng(seed)
    while True:
        try:
            return _draw(random, np.dtype(INPUT_TYPES[seed % len(INPUT_TYPES)]))
        except errors.NotImplemented:
            continue
        except (errors.Fail, errors.RuntimeException) as error:
            if "FuseReluClip" not in str(error):  # It cannot load the two in float64.
                raise
