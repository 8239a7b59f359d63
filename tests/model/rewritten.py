"""Patterns that onnxruntime's optimiser rewrites. Like `operators`, they start from 12 values."""

from onnx import TensorProto

NEARLY_ONE = 1 + 2e-8


def _product(g, x):
    return g.MatMul(x, g.weights(12, 4))


def _padded(g):
    return g.Pad(g.Reshape(g.x, [-1, 2, 6]), [0, 0, 1, 0, 0, 1])


def _single(g, x):
    return g.Cast(x, to=TensorProto.FLOAT)


def _max_pool(g, x):
    return g.MaxPool(x, kernel_shape=[2], strides=[2], pads=[0, 0])


def _average_pool(g, x, **settings):
    return g.AveragePool(x, kernel_shape=[3], strides=[2], pads=[0, 0], **settings)


def _batch_norm(g, x):
    scale, shift, mean, root = g.weights(4, 4)
    return g.BatchNormalization(x, scale, shift, mean, root**2)


def _square(g):
    return g.Reshape(g.MatMul(g.Reshape(g.x, [-1, 3]), g.weights(3, 4)), [-1, 4, 4])


ALLOWED_FOR = {
    "Div before MatMul": lambda g: _product(g, g.Div(g.x, 255.0)),
    "Mul after MatMul": lambda g: g.Mul(_product(g, g.x), 0.1),
    "factors around MatMul": lambda g: g.Div(
        g.Mul(_product(g, g.Mul(g.Div(g.x, 0.7), 0.3)), 1.1), 0.9
    ),
    "a factor beyond a sum with 0": lambda g: _product(g, g.Add(g.Mul(g.x, 0.1), 0.0)),
    "a factor beyond two transposes": lambda g: _product(
        g, g.Transpose(g.Transpose(g.Mul(g.x, 0.1)))
    ),
    "Mul by nearly 1": lambda g: g.Relu(g.Mul(g.Relu(g.x), NEARLY_ONE)),
    "Div by nearly 1": lambda g: g.Relu(g.Div(g.Relu(g.x), NEARLY_ONE)),
    "Add of nearly 0": lambda g: g.Relu(g.Add(g.Relu(g.x), 1e-50)),
    "Mul by a reciprocal": lambda g: g.Mul(g.Div(1.0, 1 + g.weights(12) ** 2), g.x),
    "Relu before Clip": lambda g: g.Clip(g.Relu(g.x), -1.0, 0.7),
    "Gemm before Sum": lambda g: g.Sum(g.Gemm(g.x, g.weights(12, 12), beta=0.5), g.x),
    "Gemm before LeakyRelu": lambda g: g.LeakyRelu(g.dense(g.x, 12, 4), alpha=0.3),
    "Conv before Clip": lambda g: g.Clip(
        g.Conv(g.Reshape(g.x, [-1, 2, 6]), g.weights(1, 2, 3)), -0.5, 0.5
    ),
    "Pad before AveragePool": lambda g: _average_pool(g, _single(g, _padded(g))),
    "Pad, Relu and MaxPool": lambda g: _max_pool(g, g.Relu(_padded(g))),
    "BatchNormalization of reshaped columns": lambda g: _batch_norm(
        g, g.Reshape(_product(g, g.x), [-1, 4, 1])
    ),
}

REFUSED = {
    "Pad, Cast and MaxPool": lambda g: _max_pool(g, _single(g, _padded(g))),
    "Pad, Mul by 1 and MaxPool": lambda g: _max_pool(g, g.Mul(_padded(g), 1.0)),
    "Pad, Add of 0 and MaxPool": lambda g: _max_pool(g, g.Add(_padded(g), 0.0)),
    "Pad before AveragePool with ceil_mode": lambda g: _average_pool(g, _padded(g), ceil_mode=1),
    "BatchNormalization across columns": lambda g: _batch_norm(g, _square(g)),
    "factors that underflow together": lambda g: g.Mul(_product(g, g.Mul(g.x, 1e-25)), 1e-25),
}
