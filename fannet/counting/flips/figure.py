"""One B_R figure, with what it rests on."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fannet.counting.flips.counts import Method, Shares
from fannet.counting.flips.formula import b_r, b_r_range
from fannet.data.names import quoted
from fannet.regions.levels import Level
from fannet.reported import Reported
from fannet.study.study import Study


@dataclass(frozen=True)
class BiasFigure(Reported):
    """B_R over some noisy inputs.

    state: "infinite" and "undefined" come with a `reason`, and with None as `value`.
    interval: None if the figure is exact or has no value. Proven if `method` is bounded, and a
        confidence interval if it is sampled. Its upper end may be infinite.
    noise: the lowest and highest level behind the figure.
    weaker: the class with the highest misclassified share; None if no class stands out.
    shares: each class's misclassified share; None for a class with no correct row.
    """

    report_module = "counts"

    state: Literal["finite", "infinite", "undefined"]
    value: float | None
    interval: tuple[float, float] | None
    method: Method
    noise: tuple[Level, Level]
    weaker: str | None
    shares: dict[str, float | None]
    reason: str | None = None

    @property
    def text(self) -> str:
        """`0.0128`, `about 0.0128 (0.0121 to 0.0135, sampled)`, or `undefined: ...`."""
        return str(self)


def bias_figure(
    study: Study, shares: Shares, method: Method, levels: tuple[int, int], absent: str | None = None
) -> BiasFigure:
    """The figure of `shares` [classes]. `absent` says why there are no noisy inputs, if so."""
    classes, estimate = np.array(study.model.classes), shares.estimate
    in_table = np.bincount(study.labels, minlength=len(classes)) > 0
    value = b_r(estimate[in_table])
    always = quoted(classes[estimate == 1].tolist())
    reason = None
    if in_table.sum() < 2:
        reason = "the table has only one class"
    elif len(unseen := np.setdiff1d(study.labels, study.labels[study.correct])):
        reason = f"no row of {quoted(classes[unseen].tolist())} is correct without noise"
    elif absent:
        reason = absent
    elif not math.isfinite(value):
        reason = f"every noisy input of {always} is misclassified"

    known = np.nan_to_num(estimate, nan=-1.0)
    stands_out = (known == known.max()).sum() == 1 and (known >= 0).sum() > 1
    has_interval = reason is None and method is not Method.EXACT
    return BiasFigure(
        state="finite" if reason is None else "infinite" if value == math.inf else "undefined",
        value=None if reason else value,
        interval=b_r_range(shares.low[in_table], shares.high[in_table]) if has_interval else None,
        method=method,
        noise=(study.levels[levels[0]], study.levels[levels[1]]),
        weaker=str(classes[known.argmax()]) if stands_out else None,
        shares={
            label: None if math.isnan(share) else share
            for label, share in zip(classes.tolist(), estimate.tolist(), strict=True)
        },
        reason=reason,
    )
