"""The figures that the experiments give of a network, and their means over the repeats."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

import fannet
from fannet.arrays import Floats
from fannet.certifying.result import ToleranceResult
from fannet.counting import BiasFigure, count_flips, robustness_bias
from fannet.experiments.datasets import Rows

INTERVAL_NOTE = (
    "Each figure is a mean over the splits, ± half its 95% t-interval. The splits "
    "share rows, so that is the chance of splitting and training, and not that of new data."
)


class Mean(NamedTuple):
    """A mean and its 95% t-interval, `value` ± `half_width`. Each is NaN with too few values."""

    value: float
    half_width: float

    @classmethod
    def of(cls, values: ArrayLike) -> "Mean":
        """Values that are NaN are left out."""
        known = np.asarray(values, float)
        known = known[~np.isnan(known)]
        if len(known) < 2 or np.isinf(known).any():
            return cls(float(known.mean()) if len(known) else math.nan, math.nan)
        error = known.std(ddof=1) / math.sqrt(len(known))
        half_width = error * stdtrit(len(known) - 1, 0.975)
        return cls(float(known.mean()), float(half_width))

    def text(self, digits: int = 1, scale: float = 100.0) -> str:
        """`27.4 ± 1.2`, in points unless `scale` is 1."""
        if not math.isfinite(self.value):
            return "undefined" if math.isnan(self.value) else "infinite"
        half_width = (
            f" ± {scale * self.half_width:.{digits}f}" if math.isfinite(self.half_width) else ""
        )
        return f"{scale * self.value:.{digits}f}{half_width}"


MEASURE_HEADERS = ("b_r_replay", "b_r", "Accuracy %", "Tolerance %", "Class gap %")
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
    return Measures(
        b_r_replay=_number(bias.b_r_replay),
        b_r=_number(bias.b_r),
        accuracy=result.accuracy,
        tolerance=math.nan if result.tolerance is None else result.tolerance,
        class_gap=float(np.ptp(class_curves(result), axis=0).mean()),
        counts=flips.method.value,
    )


def class_curves(result: ToleranceResult) -> Floats:
    """[classes that have rows, levels from 1]: the certified accuracy."""
    present = [figures for figures in result.by_class.values() if len(figures)]
    return np.array([figures.certified_by_level()[1:, 0] / len(figures) for figures in present])


def measure_cells(found: Sequence[Measures]) -> list[str]:
    """The cells under `MEASURE_HEADERS`."""
    replay, b_r, accuracy, tolerance, gap, _ = zip(*found, strict=True)
    shares = spread_text(accuracy, 1, 100), spread_text(tolerance, 1), spread_text(gap, 1, 100)
    return [spread_text(replay, 2), spread_text(b_r, 3), *shares]


def _number(figure: BiasFigure) -> float:
    if figure.value is None:
        return math.inf if figure.state == "infinite" else math.nan
    return figure.value


def column(repeats: Iterable[Mapping[Any, Any]], method: Any, field: str) -> Floats:
    """[repeats]: one figure of one method."""
    return np.array([getattr(repeat[method], field) for repeat in repeats], float)


def finite(values: Iterable[float]) -> Floats:
    numbers = np.fromiter(values, np.float64)
    return numbers[np.isfinite(numbers)]


def spread_text(values: Iterable[float], places: int, factor: float = 1.0) -> str:
    """`0.12 ± 0.05`: the mean and standard deviation of the finite values. `*` marks others."""
    given = list(values)
    known = finite(given) * factor
    if not len(known):
        return "infinite" if math.inf in given else "undefined"
    deviation = f" ± {known.std(ddof=1):.{places}f}" if len(known) > 1 else ""
    mark = "*" if len(known) < len(given) else ""
    return f"{known.mean():.{places}f}{deviation}{mark}"


def mean_interval(values: Iterable[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean of the finite values; endless with fewer than two."""
    value, half_width = Mean.of(finite(values))
    return (
        (value - half_width, value + half_width)
        if math.isfinite(half_width)
        else (-math.inf, math.inf)
    )
