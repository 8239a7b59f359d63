"""Tells a misread model from one that only rounds differently."""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.network.activations import LeakyRelu, Maximum
from fannet.network.head import Readout, squash
from fannet.network.steps import Affine, Network, gather

# The slack pays for the float64 evaluation here, and for an estimator's unrounded weights.
_SLACK = 3.0
_HEAD_ROUNDING = 1e-5
_RAW_FLOAT64_ROUNDING = 1e-12
_NEAR_OVERFLOW = {"float32": 2.0**100, "float64": 2.0**900}


class Difference(NamedTuple):
    row: int
    subject: str


def rounding_reach(network: Network, points: Floats) -> Floats:
    """How far the deployed outputs [rows, outputs] can lie from the real ones at `points`.

    Errors are pushed forward through absolute weights: coarse, but never too small. The reach is
    infinite where a value may overflow.
    """
    values, errors = network.trace(points), [np.zeros_like(points)]
    largest = np.abs(points).max(axis=1)
    for step in network.steps:
        error = gather(errors, step.sources)
        size = np.abs(gather(values, step.sources)) + error
        if isinstance(step, Affine):
            weights = np.abs(step.matrix).T
            error = (error + step.relative_error * size) @ weights
            largest = np.maximum(largest, (size @ weights).max(axis=1))
        elif isinstance(step, LeakyRelu):
            error = max(1.0, abs(step.slope)) * (error + step.relative_error * size)
        elif isinstance(step, Maximum):
            error = step.evaluate(error)
        errors.append(error + getattr(step, "absolute_error", 0.0))
    return np.where((largest < _NEAR_OVERFLOW[network.precision])[:, None], errors[-1], np.inf)


def outputs_differ(network: Network, points: Floats, outputs: Floats) -> bool:
    """Whether rounding cannot explain the raw `outputs` at `points`, of a graph with no label."""
    with np.errstate(all="ignore"):
        labels = network.evaluate(points).argmax(axis=1)
    readout = Readout("", "raw", tuple(range(network.outputs)))
    return first_difference(network, points, labels, [(readout, outputs)]) is not None


def first_difference(
    network: Network, points: Floats, labels: Ints, shown: list[tuple[Readout, Floats]]
) -> Difference | None:
    """A point at which rounding cannot explain the `labels` or the outputs `shown`."""
    with np.errstate(all="ignore"):
        scores = network.evaluate(points)
        logits = scores - getattr(network.steps[-1], "bias", 0.0)
        excesses = {"the label": scores.max(axis=1) - scores[np.arange(len(points)), labels]}
        excesses["the label"][labels < 0] = np.inf
        for readout, actual in shown:
            expected = squash(readout.form, logits)[:, readout.positions]
            if readout.form == "log_softmax":  # The logarithm of a softmax underflows.
                expected, actual = np.exp(expected), np.exp(actual)
            exact = readout.form == "raw" and network.precision == actual.dtype.name == "float64"
            rounding = _RAW_FLOAT64_ROUNDING if exact else _HEAD_ROUNDING
            excess = np.abs(expected - actual) - rounding * (1 + np.abs(expected))
            excesses[f"the output {readout.output!r}"] = excess.max(axis=1)

        for subject, excess in excesses.items():
            suspects = np.flatnonzero(excess > 0)
            if len(suspects):
                # Two scores can each move by the reach, and no head stretches their difference.
                reach = 2 * _SLACK * rounding_reach(network, points[suspects]).max(axis=1)
                beyond = suspects[excess[suspects] > reach]
                if len(beyond):
                    return Difference(int(beyond[0]), subject)
    return None
