"""One small graph for each operator, or each way of using it. All start from 12 values a row."""

import numpy as np

from tests.model.graphs import Graph

WIDTH = 12


def _line(g):
    return g.Reshape(g.x, [-1, 2, 6])


def _image(g):
    return g.Reshape(g.x, [-1, 1, 3, 4])


def _halves(g):
    return g.Split(g.x, [6, 6], axis=1, results=2)


def _batch_norm(g, x, channels):
    scale, shift, mean, root = g.weights(4, channels)
    return g.BatchNormalization(x, scale, shift, 3 * mean, root**2)


def _view(g):
    rows = g.Unsqueeze(g.Gather(g.Shape(g.x), 0), [0])
    return g.Transpose(g.Reshape(g.x, g.Concat(rows, [3, -1], axis=0)), perm=[0, 2, 1])


CASES = {
    "Abs": lambda g: g.Abs(g.x),
    "Add of two results": lambda g: g.Add(g.dense(g.x, 12, 12), g.Relu(g.x)),
    "Add with broadcasting": lambda g: g.Add(_line(g), g.weights(2, 1)),
    "ArrayFeatureExtractor": lambda g: g.ArrayFeatureExtractor(g.x, [5, 0, 1]),
    "AveragePool": lambda g: g.AveragePool(_image(g), kernel_shape=[2, 3], pads=[1, 0, 0, 1]),
    "AveragePool counting its padding": lambda g: g.AveragePool(
        _line(g), kernel_shape=[3], pads=[1, 1], count_include_pad=1
    ),
    "AveragePool with ceil_mode": lambda g: g.AveragePool(
        _line(g), kernel_shape=[3], strides=[2], ceil_mode=1
    ),
    "BatchNormalization": lambda g: _batch_norm(g, g.x, 12),
    "BatchNormalization after Conv": lambda g: _batch_norm(
        g, g.Conv(_image(g), g.weights(2, 1, 2, 2), g.weights(2)), 2
    ),
    "BatchNormalization after MatMul": lambda g: _batch_norm(g, g.MatMul(g.x, g.weights(12, 5)), 5),
    "Cast there and back": lambda g: g.Cast(g.Mul(g.Cast(g.x, to=11), g.Cast(0.1, to=11)), to=1),
    "Clip": lambda g: g.Clip(g.x, 0.0, 6.0),
    "Clip from above": lambda g: g.Clip(g.x, "", 0.5),
    "Clip with crossed limits": lambda g: g.Add(g.x, g.Clip(g.x, 1.0, -1.0)),
    "Concat with a constant": lambda g: g.Concat(g.x, g.Expand(2.5, g.Shape(g.x)), axis=1),
    "Conv": lambda g: g.Conv(
        _image(g), g.weights(2, 1, 2, 3), g.weights(2), pads=[0, 1, 1, 0], strides=[2, 1]
    ),
    "Conv in groups": lambda g: g.Conv(
        g.Reshape(g.x, [0, 4, 3]), g.weights(6, 2, 2), g.weights(6), group=2
    ),
    "Conv with dilation": lambda g: g.Conv(_line(g), g.weights(3, 2, 2), dilations=[3]),
    "Conv SAME_LOWER": lambda g: g.Conv(_image(g), g.weights(1, 1, 2, 2), auto_pad="SAME_LOWER"),
    "Conv SAME_UPPER": lambda g: g.Conv(
        _line(g), g.weights(2, 2, 3), auto_pad="SAME_UPPER", strides=[2]
    ),
    "Conv, Mul and Add": lambda g: g.Add(
        g.Mul(g.Conv(_line(g), g.weights(2, 2, 3)), g.weights(2, 1)), 1e4 * g.weights(2, 1)
    ),
    "Div by a computed constant": lambda g: g.Div(g.x, g.Max(g.Sqrt(g.weights(12) ** 2), 1e-7)),
    "Dropout": lambda g: g.Dropout(g.x, 0.5, False),
    "Gather": lambda g: g.Gather(_line(g), [[-1, 0], [2, 2]], axis=2),
    "Gemm": lambda g: g.Gemm(
        g.x, g.weights(5, 12), g.weights(1, 5), alpha=0.3, beta=-1.7, transB=1
    ),
    "Gemm from the left": lambda g: g.Transpose(
        g.Gemm(g.weights(12, 5), g.x, g.weights(5, 1), transA=1, transB=1)
    ),
    "GlobalAveragePool": lambda g: g.GlobalAveragePool(_line(g)),
    "GlobalMaxPool": lambda g: g.GlobalMaxPool(_line(g)),
    "HardSigmoid": lambda g: g.HardSigmoid(g.x),
    "LeakyRelu": lambda g: g.LeakyRelu(g.x),
    "MatMul and a large bias": lambda g: g.Add(g.MatMul(g.x, g.weights(12, 5)), 1e5 * g.weights(5)),
    "MatMul between scalars": lambda g: g.Mul(g.MatMul(g.Div(g.x, 3.0), g.weights(12, 5)), 0.7),
    "MatMul by a vector": lambda g: g.MatMul(_line(g), g.weights(6)),
    "MatMul of repeated values": lambda g: g.MatMul(
        g.Tile(g.x, [1, 2]), np.repeat([[1e4], [0.1 - 1e4]], 12, axis=0)
    ),
    "MatMul on three axes": lambda g: g.MatMul(_line(g), g.weights(6, 3)),
    "Max": lambda g: g.Max(*_halves(g), g.weights(6)),
    "MaxPool": lambda g: g.MaxPool(
        _image(g), kernel_shape=[2, 3], pads=[1, 1, 0, 0], strides=[2, 2]
    ),
    "MaxPool with ceil_mode": lambda g: g.MaxPool(
        _line(g), kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1
    ),
    "Mean": lambda g: g.Mean(*_halves(g), g.weights(6)),
    "Min": lambda g: g.Min(0.5, g.x, g.dense(g.x, 12, 12)),
    "Neg": lambda g: g.Neg(g.Identity(g.x)),
    "Pad before Conv": lambda g: g.Conv(g.Pad(_line(g), [0, 0, 1, 0, 0, 2]), g.weights(1, 2, 3)),
    "Pad by reflection": lambda g: g.Conv(
        g.Pad(_line(g), [2, 1], "", [2], mode="reflect"), g.weights(1, 2, 3)
    ),
    "Pad with a value": lambda g: g.Relu(g.Pad(g.x, [0, 1, 0, 2], 1.5)),
    "PRelu": lambda g: g.PRelu(_line(g), [[0.1], [-1.3]]),
    "ReduceMax": lambda g: g.ReduceMax(_line(g), [1], keepdims=0),
    "ReduceMean": lambda g: g.ReduceMean(_image(g), [-1, 1]),
    "ReduceSum": lambda g: g.ReduceSum(_line(g), [2], keepdims=0),
    "Relu of a selection": lambda g: g.Relu(g.Slice(g.x, [-2], [-99], [1], [-3])),
    "Reshape to a computed shape": _view,
    "Scaler": lambda g: g.Scaler(g.x, offset=3 * g.weights(12), scale=g.weights(12)),
    "Sigmoid": lambda g: g.Sigmoid(g.x),
    "Squeeze": lambda g: g.Squeeze(g.Unsqueeze(g.x, [1, -1]), [3]),
    "Sub from a constant": lambda g: g.Sub(g.weights(12), g.x),
    "Sub that cancels": lambda g: g.Sub(g.Add(g.x, 1e4), 1e4),
    "Sum": lambda g: g.Sum(g.dense(g.x, 12, 12), g.x, g.x, g.weights(12), g.weights(1)),
    "Tanh": lambda g: g.Tanh(g.x),
}


def build(case, dtype=np.float32):
    """The case's graph, and the name of its flattened result."""
    graph = Graph(("N", WIDTH), dtype)
    return graph, graph.Flatten(CASES[case](graph))
