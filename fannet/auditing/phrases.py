"""Gaps and groups in plain words."""

import math
from collections.abc import Callable

import numpy as np

from fannet.arrays import Flags
from fannet.auditing.gaps import Comparison, Gap, Span
from fannet.data.names import counted, listed
from fannet.regions.levels import Levels
from fannet.report.wording import out_of, percent


def points(share: float) -> str:
    """A difference of shares in percentage points, with no unit: `48.6`."""
    return f"{round(100 * share, 1):g}"


def size_text(size: Span) -> str:
    """`48.6 points`, or `40 to 48.6 points` while rows are open."""
    return " to ".join(dict.fromkeys(map(points, size))) + " points"


def interval_text(interval: Span) -> str:
    """`2 to 75`, rounded outwards, though never to a 0 that the interval excludes."""
    low, high = 100 * interval.low, math.ceil(100 * interval.high - 1e-9)
    return f"{f'{low:.1g}' if 0 < low < 1 else math.floor(low)} to {high}"


def gap_text(gap: Gap) -> str:
    return f"{size_text(gap.size)} (interval {interval_text(gap.interval)})"


def share_text(share: float) -> str:
    """A share that may be tiny, or nearly whole, and never reads 0% or 100% unless it is."""
    if 0 < share < 1e-5:
        return "under 0.001%"
    return "over 99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"


def sampled_text(share: float) -> str:
    """A share that is only an estimate."""
    text = share_text(share)
    return f"about {text}" if text[0].isdigit() else f"probably {text}"


def holding_text(comparison: Comparison, stratum: int, group: int, level: int) -> str:
    """`6 of 14 (42.8%)`."""
    rows = int(comparison.rows[stratum, group])
    if not rows:
        return "no rows"
    count = comparison.holding(stratum, group, level)
    return f"{out_of(count, rows)} ({percent(count.low, rows)})"


def failing_text(comparison: Comparison, stratum: int, group: int, level: int) -> str:
    """`8 of 14 (57.1%)`, or `8 to 9 of 14 (at least 57.1%)` while rows are open."""
    rows, count = int(comparison.rows[stratum, group]), comparison.failing(stratum, group, level)
    share = percent(count.low, rows)
    if count.high > count.low:
        share = f"at least {share}"
    return f"{out_of(count, rows)} ({share})"


def pair_text(
    comparison: Comparison,
    gap: Gap,
    when: str,
    rows: str,
    count_text: Callable[[Comparison, int, int, int], str],
) -> str:
    """`WHEN, within class a, ROWS are 1 of 9 for “sex F”, against 8 of 9 for “sex M”.`"""
    if len(comparison.strata) > 1:
        when += f", within class {comparison.strata.names[gap.stratum]}"
    weaker, stronger = (
        f"{count_text(comparison, gap.stratum, group, gap.level)} for {member(comparison, group)}"
        for group in (gap.weaker, gap.stronger)
    )
    return f"{when}, {rows} are {weaker}, against {stronger}."


def almost_none_text(comparison: Comparison, levels: Levels, kind: str = "") -> str:
    level, rows = comparison.judged[0], counted(comparison.rows.sum(), f"{kind}row")
    return (
        f"Only {comparison.proven[..., level].sum():,} of {rows} can be proven right at "
        f"{levels.text(level)}, so a small gap shows nothing."
    )


def who_text(comparison: Comparison) -> str:
    return f"the groups by {comparison.groups.title}" if comparison.groups.terms else "the classes"


def side(comparison: Comparison, stratum: int, group: int) -> str:
    """`class benign`, or `“sex F” in class benign`."""
    if len(comparison.strata) == 1:
        return member(comparison, group)
    return f"{member(comparison, group)} in class {comparison.strata.names[stratum]}"


def sides_text(comparison: Comparison, cells: Flags, kind: str = "") -> str:
    """The `cells` [strata, groups] with their sizes: `“sex F” in class benign (3 rows)`."""
    sides = (
        f"{side(comparison, stratum, group)} "
        f"({counted(comparison.rows[stratum, group], f'{kind}row')})"
        for stratum, group in np.argwhere(cells).tolist()
    )
    return listed(sides, 6)


def member(comparison: Comparison, group: int) -> str:
    """`class benign`, `“age under 50”` or `“sex F, age under 50”`."""
    groups = comparison.groups
    name = f"{groups.title} " * (len(groups.terms) < 2) + groups.names[group]
    return f"“{name}”" if groups.terms else name


def judged_text(comparison: Comparison, levels: Levels) -> str:
    """`at ±5%`, or `at any level up to ±40%`."""
    indices = comparison.judged
    return f"at {'any level up to ' * (len(indices) > 1)}{levels.text(indices[-1])}"


def levels_text(first: int, last: int, levels: Levels) -> str:
    return f"at {levels.text(first)}" + f" to {levels.text(last)}" * (last > first)


def why_undefined(comparison: Comparison, stratum: int | None = None, kind: str = "") -> str:
    """Why there is no gap, in one stratum or any. `kind` qualifies the rows, as in `correct `."""
    rows = comparison.rows.sum(axis=0) if stratum is None else comparison.rows[stratum]
    if (rows > 0).sum() > 1:
        return f"no class has {kind}rows in two of the groups"
    within = "" if stratum is None else f" of class {comparison.strata.names[stratum]}"
    found = listed(member(comparison, k) for k, count in enumerate(rows) if count)
    return f"only {found} has {kind}rows{within}" if found else f"there are no {kind}rows{within}"
