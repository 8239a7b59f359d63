"""Networks with layer normalisation, in the forms that exporters write."""

import numpy as np


def operator(g, x, scale, shift, epsilon):
    return g.LayerNormalization(x, scale, shift, epsilon=epsilon)


def pytorch(g, x, scale, shift, epsilon):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [-1]), epsilon))
    return g.Add(g.Mul(g.Div(centred, deviation), scale), shift)


def keras_2(g, x, scale, shift, epsilon):
    mean = g.ReduceMean(x, [-1])
    centred = g.Sub(x, mean)
    variance = g.ReduceMean(g.Mul(centred, centred), [-1])
    inverse = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, epsilon))), scale)
    return g.Add(g.Mul(x, inverse), g.Add(g.Mul(g.Neg(mean), inverse), shift))


def keras(g, x, scale, shift, epsilon):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    left = g.ReduceMean(centred, [-1])
    variance = g.Max(g.Sub(g.ReduceMean(g.Mul(centred, centred), [-1]), g.Mul(left, left)), 0.0)
    inverse = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, epsilon))), scale)
    return g.Add(g.Mul(centred, inverse), shift)


def root_mean_square(g, x, scale, shift, epsilon):
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), epsilon))
    return g.Mul(scale, g.Mul(g.Reciprocal(deviation), x))


FORMS = [operator, pytorch, keras_2, keras, root_mean_square]
ACTIVATIONS = [
    lambda g, x: g.Relu(x),
    lambda g, x: g.LeakyRelu(x, alpha=0.1),
    lambda g, x: g.Clip(x, -0.5, 1.0),
    lambda g, x: x,
]


def normalised(g, x, form, width, epsilon=1e-5):
    """One scale is 0, as after pruning."""
    scale = (1 + 0.5 * g.weights(width)) * (np.arange(width) > 0)
    return form(g, x, scale, 0.5 * g.weights(width), epsilon)


def scores(g, forms, inputs=4, width=5, classes=3, activation=ACTIVATIONS[0], epsilon=1e-5):
    """A hidden layer for each of `forms`, which is plain for None."""
    x = g.x
    for form in forms:
        x = g.dense(x, inputs, width)
        x = activation(g, normalised(g, x, form, width, epsilon) if form else x)
        inputs = width
    return g.dense(x, width, classes)
