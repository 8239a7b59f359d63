"""The figures that the UnbiasedNets experiments give of a network, and their spread."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import fannet
from fannet.arrays import Floats
from fannet.counting.flips import BiasFigure, count_flips, robustness_bias
from fannet.experiments.datasets import Rows
from fannet.experiments.intervals import Mean

_NO_TIMEOUT = 1e9


class Measures(NamedTuple):
    """On test rows. A B_R is NaN where it is undefined, and may be infinite.

    class_gap: the highest minus the lowest certified accuracy of a class, averaged over the levels.
    counts: how the noise vectors behind `b_r` were counted.
    """

    b_r_replay: float
    b_r: float
    accuracy: float
    tolerance: float
    class_gap: float
    counts: str


def measure(model: Any, rows: Rows, seed: int, exact: bool, **noise: Any) -> Measures:
    """Under the paper's noise, 1% to 40% of each value, unless `noise` has other options."""
    options = {"noise": "relative", "timeout": _NO_TIMEOUT if exact else None} | noise
    result = fannet.certify(model, rows.frame(), seed=seed, jobs=1, **options)
    flips = count_flips(result.study, result.outcomes, method="exact" if exact else "auto")
    bias = robustness_bias(result.study, result.outcomes, flips)
    certified = [
        own.certified_by_level()[1:, 0] / len(own) for own in result.by_class.values() if own
    ]
    return Measures(
        b_r_replay=_number(bias.b_r_replay),
        b_r=_number(bias.b_r),
        accuracy=result.accuracy,
        tolerance=math.nan if result.tolerance is None else result.tolerance,
        class_gap=float(np.ptp(certified, axis=0).mean()),
        counts=flips.method.value,
    )


def _number(figure: BiasFigure) -> float:
    if figure.value is None:
        return math.inf if figure.state == "infinite" else math.nan
    return figure.value


def finite(values: Iterable[float]) -> Floats:
    numbers = np.fromiter(values, np.float64)
    return numbers[np.isfinite(numbers)]


def mean(values: Iterable[float]) -> float:
    """Of the finite values; NaN if there are none."""
    return Mean.of(finite(values)).value


def spread_text(values: Iterable[float], places: int, factor: float = 1.0) -> str:
    """`0.12 ± 0.05`: the mean and standard deviation of the finite values. `*` marks others."""
    given = list(values)
    known = finite(given) * factor
    if not len(known):
        return "infinite" if math.inf in given else "undefined"
    deviation = f" ± {known.std(ddof=1):.{places}f}" if len(known) > 1 else ""
    return f"{known.mean():.{places}f}{deviation}" + "*" * (len(known) < len(given))


def mean_interval(values: Iterable[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean of the finite values; endless with fewer than two."""
    value, reach, _ = Mean.of(finite(values))
    return (value - reach, value + reach) if math.isfinite(reach) else (-math.inf, math.inf)
