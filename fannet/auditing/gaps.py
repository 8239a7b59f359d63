"""The gap between groups in the share of rows that hold at each level, with its interval.

Every gap of an audit is one call of `measure_gaps`: what differs is which rows count as holding,
who the groups are, and whether they are compared within classes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.auditing.grouping import Grouping
from fannet.certifying.outcomes import Between, Figures

# Confidence limits for differences between groups' shares, over all levels together.
#
# Each share gets a margin below and above it. A difference's margin is the root of the summed
# squares of the two that face each other (Newcombe's method). All margins are then stretched until
# shuffling the patients among the groups seldom produces a difference beyond its margin anywhere.


ALPHA = 0.05
SHUFFLES = 999
_TAIL = round(ALPHA * (SHUFFLES + 1))
_SPENT = 0.8
"""The part of alpha that shuffling spends. The rest is kept for the luck of one seed."""
_PAST_A_TIE = 1 + 1e-4
"""A table that only ties with a shuffle must not pass it by a rounding error."""
_MOST_ROWS_SHUFFLED = 4_000
_MOST_DIFFERENCES_SHUFFLED = 12_000


class SideLayout(NamedTuple):
    """Who is compared with whom. A side is one group within one stratum. Arrays are [rows]."""

    strata: Ints
    groups: Ints
    patients: Ints
    shape: tuple[int, int]

    @property
    def sides(self) -> Ints:
        return self.strata * self.shape[1] + self.groups

    def total(self, sides: Ints, weights: Floats | Ints | None = None) -> Floats:
        """[strata, groups]: the sum of `weights` in each side."""
        sums = np.bincount(sides, weights, self.shape[0] * self.shape[1])
        return sums.reshape(self.shape).astype(np.float64)


class Clusters(NamedTuple):
    """The rows that one patient has in one side. `of_row` is [rows]; the rest are [clusters]."""

    of_row: Ints
    sides: Ints
    sizes: Ints
    patients: Ints

    @classmethod
    def of(cls, layout: SideLayout) -> "Clusters":
        span = int(layout.patients.max(initial=0)) + 1
        keys, of_row, sizes = np.unique(
            layout.sides * span + layout.patients, return_inverse=True, return_counts=True
        )
        return cls(of_row, keys // span, sizes, keys % span)


class Estimates(NamedTuple):
    """Shares and their margins, [..., strata, groups, levels]. NaN marks an empty side.

    n_eff [..., strata, groups, 1]: how many independent rows each side is worth.
    """

    value: Floats
    below: Floats
    above: Floats
    n_eff: Floats

    @classmethod
    def of(cls, value: Floats, n_eff: Floats, z: float) -> "Estimates":
        """On each side, the wider of Wilson's and the arcsine interval.

        Wilson's alone is too short towards 0 or 1, and the arcsine one towards the middle.
        """
        n_eff = np.where(n_eff > 0, n_eff, np.nan)[..., np.newaxis]
        low, high = wilson(value, n_eff, z)
        angle, turn = np.arcsin(np.sqrt(value)), np.sqrt(z * z / n_eff) / 2
        low = np.minimum(low, np.sin(np.maximum(angle - turn, 0)) ** 2)
        high = np.maximum(high, np.sin(np.minimum(angle + turn, np.pi / 2)) ** 2)
        return cls(value, value - low, high - value, n_eff)


def quantile(alpha: float) -> float:
    """The normal quantile of an interval that misses, in either tail, with probability `alpha`."""
    return NormalDist().inv_cdf(1 - alpha / 2)


def wilson(value: Floats, n_eff: Floats, z: float) -> tuple[Floats, Floats]:
    """Wilson's limits for the share `value` of `n_eff` independent rows."""
    shrinkage = z * z / n_eff
    middle = (value + shrinkage / 2) / (1 + shrinkage)
    half = np.sqrt(shrinkage * (value * (1 - value) + shrinkage / 4)) / (1 + shrinkage)
    return middle - half, middle + half


def at_least(tallies: Ints) -> Ints:
    """From how many rows have each value, along the last axis, to how many reach it."""
    return np.cumsum(tallies[..., ::-1], axis=-1)[..., ::-1]


def effective_sizes(layout: SideLayout, clusters: Clusters) -> Floats:
    """[strata, groups]: Kish's effective size, as if each patient's rows always agreed.

    A patient with rows in k sides ties those together, which can multiply a variance by k.
    """
    reach = np.minimum(np.bincount(clusters.patients)[clusters.patients], 2 * layout.shape[0])
    squares = layout.total(clusters.sides, reach * clusters.sizes**2)
    return layout.total(layout.sides) ** 2 / np.maximum(squares, 1)


def differences(first: Estimates, second: Estimates) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For each group in turn: its `first` share less every group's `second`, and the margins.

    Yields the difference, the margin below and that above, [..., contrasts, groups, levels].
    The contrasts are the strata and then, if there are several, their Mantel-Haenszel average.
    """
    for group in range(first.value.shape[-2]):
        own = Estimates(*(part[..., group : group + 1, :] for part in first))
        difference = own.value - second.value
        difference[..., group, :] = np.nan
        below, above = own.below**2 + second.above**2, own.above**2 + second.below**2
        if difference.shape[-3] > 1:
            weight = np.nan_to_num(own.n_eff * second.n_eff / (own.n_eff + second.n_eff))
            weight[..., group, :] = 0
            total = weight.sum(axis=-3, keepdims=True)
            weight = weight / np.where(total > 0, total, np.nan)
            difference = _with_sum(difference, weight)
            below, above = _with_sum(below, weight**2), _with_sum(above, weight**2)
        yield difference, np.sqrt(below), np.sqrt(above)


def _with_sum(values: Floats, weight: Floats) -> Floats:
    total = (np.where(weight > 0, values, 0) * weight).sum(axis=-3, keepdims=True)
    return np.concatenate([values, total], axis=-3)


class Width(NamedTuple):
    """Margins are taken at the normal quantile `z`, and multiplied by `stretch`.

    tail [_TAIL]: the differences, as multiples of their margins, that chance alone reaches
        somewhere in 1, 2, 3 and so on of `SHUFFLES + 1` tables.
    """

    z: float
    stretch: float
    tail: Floats


def calibrate(layout: SideLayout, clusters: Clusters, ends: Ints, alpha: float, seed: int) -> Width:
    """The width at which a difference is off by more than its margin in at most `alpha` of tables.

    `ends` [2, rows] is how many of the levels in question each row is proven to hold at, and how
    many it may hold at. Both are shuffled, since open rows may turn out either way. Where that
    would be slow, alpha is divided evenly among the levels (Bonferroni), which is wider.
    """
    present = (layout.total(layout.sides) > 0).sum(axis=1)
    pairs = present * (present - 1) // 2
    contrasts = max(1, int(pairs.sum() + pairs.max() * ((pairs > 0).sum() > 1)))
    ranks = np.unique(ends, return_inverse=True)[1].reshape(ends.shape)
    levels = int(ranks.max(initial=0))
    work = levels * layout.shape[0] * layout.shape[1] ** 2
    if len(layout.patients) > _MOST_ROWS_SHUFFLED or work > _MOST_DIFFERENCES_SHUFFLED:
        tests = contrasts * max(levels, 1)
        z = quantile(alpha / tests)
        tail = np.array([quantile((k + 1) / (SHUFFLES + 1) / tests) for k in range(_TAIL)])
        return Width(z, 1.0, tail / z * pairs.any())
    z = quantile(alpha / contrasts)
    if not (levels and pairs.any()):
        return Width(z, 1.0, np.zeros(_TAIL))

    proven, possible = ranks
    # Taken in the order of their figures, so that the order of the table does not matter.
    totals = [np.bincount(clusters.of_row, own) for own in (possible, proven)]
    order = np.lexsort((*totals, clusters.sizes, clusters.sides))
    sides = _shuffled_sides(layout, clusters, order, seed)
    trials = [proven] if np.array_equal(proven, possible) else [proven, possible]
    if levels > 1:
        trials.append(_evenly_spread(layout, clusters, order, ranks))
    exceeding = max(1, int(_SPENT * alpha * (SHUFFLES + 1)))
    ratios = [np.sort(_largest_ratios(layout, clusters, sides, own, z)) for own in trials]
    falling = np.max(ratios, axis=0)[::-1]
    stretch = max(1.0, float(falling[exceeding - 1]) * _PAST_A_TIE)
    return Width(z, stretch, falling[:_TAIL] / stretch)


def _evenly_spread(layout: SideLayout, clusters: Clusters, order: Ints, ends: Ints) -> Ints:
    """[rows]: ranks that spread each stratum's patients evenly over the range of its `ends`.

    Shuffling the table's own ranks covers groups that are alike. Where a large group holds at
    every level and a small one falls steadily, it mixes the fall away, and with it most of the
    levels at which the small group's share can be off. These ranks keep them all.
    """
    strata = clusters.sides[order] // layout.shape[1]
    ranks = np.empty(len(order), np.int64)
    for stratum in np.unique(strata):
        own = order[strata == stratum]
        seen = ends[:, layout.strata == stratum]
        ranks[own] = seen.min() + np.arange(len(own)) * (np.ptp(seen) + 1) // len(own)
    return ranks[clusters.of_row]


def _shuffled_sides(layout: SideLayout, clusters: Clusters, order: Ints, seed: int) -> Ints:
    """[shuffles, clusters]: each one's side after each shuffle of the patients within strata.

    Every shuffle has its own side numbers, so that one `bincount` serves them all.
    """
    random = np.random.default_rng(seed)
    strata = clusters.sides[order] // layout.shape[1]
    sides = np.empty((SHUFFLES, len(order)), np.int64)
    for stratum in np.unique(strata):
        own = order[strata == stratum]
        sides[:, own] = random.permuted(np.tile(clusters.sides[own], (SHUFFLES, 1)), axis=1)
    return sides + layout.shape[0] * layout.shape[1] * np.arange(SHUFFLES)[:, np.newaxis]


def _largest_ratios(
    layout: SideLayout, clusters: Clusters, sides: Ints, ranks: Ints, z: float
) -> Floats:
    """[shuffles]: the largest difference anywhere, as a multiple of its margin."""
    count, span = layout.shape[0] * layout.shape[1], max(2, int(ranks.max()) + 1)
    shape = (SHUFFLES, *layout.shape)
    keys = sides[:, clusters.of_row] * span + ranks
    tallies = np.bincount(keys.ravel(), minlength=SHUFFLES * count * span)
    reached = at_least(tallies.reshape(*shape, span))
    squares = np.bincount(sides.ravel(), np.tile(clusters.sizes**2, SHUFFLES), SHUFFLES * count)
    sizes = reached[..., :1]
    value = reached[..., 1:] / np.where(sizes > 0, sizes, np.nan)
    n_eff = sizes[..., 0] ** 2 / np.maximum(squares.reshape(shape), 1)
    # float32 is quicker, and enough.
    shares = Estimates.of(value.astype(np.float32), n_eff.astype(np.float32), z)
    largest = np.zeros(SHUFFLES)
    for difference, below, _ in differences(shares, shares):
        ratio = difference / np.maximum(below, 1e-12)
        largest = np.fmax(largest, np.fmax.reduce(ratio.reshape(SHUFFLES, -1), axis=1))
    return largest


# The gap between groups in the share of rows that hold at each level, with its interval.


class Span(NamedTuple):
    """A range of shares, each from 0 to 1."""

    low: float
    high: float


class Gap(NamedTuple):
    """Highest minus lowest share at `level`, within `stratum`.

    size: in these rows. Its ends differ only where rows are open.
    interval: the confidence interval, for other patients like them.
    stronger, weaker: the groups that give `size.high`.
    """

    level: int
    stratum: int
    size: Span
    interval: Span
    stronger: int
    weaker: int


class SignificantGap(NamedTuple):
    """At `level`, group `weaker` lies at least `least` below `stronger`, with confidence.

    stratum: None if it is the average over the strata that shows this.
    """

    level: int
    stratum: int | None
    stronger: int
    weaker: int
    least: float


class Limits(NamedTuple):
    """Confidence limits of the differences between groups. NaN marks those that do not exist.

    behind [contrasts, groups, levels]: the least by which a group lies below its `stronger` one.
    upper [contrasts, levels]: the most by which any two differ.
    """

    behind: Floats
    stronger: Ints
    upper: Floats


@dataclass(frozen=True, eq=False)
class GroupGaps:
    """The `groups`, side by side within each of the `strata`. Make one with `measure_gaps`.

    figures, patient_of_row [rows]: what was compared.
    rows, patients, n_eff [strata, groups]: how many each side has, and its effective size.
    proven, possible [strata, groups, levels + 1]: its rows that hold, and those that may.
    at: the one level to judge at; None for every level but 0.
    width, judged_width: of the margins at every level, and at those that are judged.
    """

    groups: Grouping
    strata: Grouping
    figures: Figures
    patient_of_row: Ints
    rows: Ints
    patients: Ints
    n_eff: Floats
    proven: Ints
    possible: Ints
    at: int | None
    alpha: float
    seed: int
    width: Width
    judged_width: Width

    @cached_property
    def limits(self) -> Limits:
        rows = np.where(self.rows > 0, self.rows, np.nan)[..., np.newaxis]
        low, high = self.proven / rows, self.possible / rows
        limits = _limits(
            low, high, self.n_eff, self.judged_width if self.at is None else self.width
        )
        if self.at is not None:
            here = _limits(low[..., [self.at]], high[..., [self.at]], self.n_eff, self.judged_width)
            for whole, part in zip(limits, here, strict=True):
                whole[..., [self.at]] = part
        return limits

    @cached_property
    def lower(self) -> Floats:
        """[contrasts, levels + 1]: the lower confidence limit of the gap."""
        return np.fmax.reduce(self.limits.behind, axis=1)

    @property
    def confidence(self) -> float:
        return 1 - self.alpha

    @cached_property
    def among_correct(self) -> "GroupGaps":
        """The same on the rows that are right without noise: 1 less each share is loss to noise."""
        return self._among(self.figures.proven >= 0)

    @cached_property
    def without_noise(self) -> "GroupGaps":
        """Plain accuracy, as a comparison of one level at which every correct row holds."""
        right = np.where(self.figures.proven >= 0, 1, -1)
        return measure_gaps(
            Figures(right, right, 1),
            self.groups,
            within=self.strata,
            patients=self.patient_of_row,
            alpha=self.alpha,
            seed=self.seed,
        )

    def large_sides(self, fewest: int) -> "GroupGaps":
        """The same without the sides that have under `fewest` patients."""
        return self._among((self.patients >= fewest)[self.strata.codes, self.groups.codes])

    def _among(self, rows: Flags) -> "GroupGaps":
        if rows.all():
            return self
        return measure_gaps(
            self.figures.among(rows),
            self.groups.among(rows),
            within=self.strata.among(rows),
            patients=self.patient_of_row[rows],
            at=self.at,
            alpha=self.alpha,
            seed=self.seed,
        )

    @property
    def judged(self) -> range:
        """The levels that a verdict rests on."""
        return range(1, self.proven.shape[2]) if self.at is None else range(self.at, self.at + 1)

    @cached_property
    def comparable(self) -> list[int]:
        """The strata in which at least two groups have rows."""
        return np.flatnonzero((self.rows > 0).sum(axis=1) > 1).tolist()

    def holding(self, stratum: int, group: int, level: int) -> Between:
        side = stratum, group, level
        return Between(int(self.proven[side]), int(self.possible[side]))

    def failing(self, stratum: int, group: int, level: int) -> Between:
        """The rows that are known not to hold, and those that may not."""
        rows, holding = int(self.rows[stratum, group]), self.holding(stratum, group, level)
        return Between(rows - holding.high, rows - holding.low)

    def gap(self, level: int, stratum: int | None = None) -> Gap | None:
        """The gap in one stratum, or the largest in any. None if no two groups can be compared."""
        if stratum is not None:
            return self._gaps[stratum][level] if stratum in self._gaps else None
        if not (gaps := [own[level] for own in self._gaps.values()]):
            return None
        widest = max(gaps, key=lambda gap: gap.size.high)
        least = max(0.0, float(np.fmax.reduce(self.lower[:, level])))
        return widest._replace(
            size=Span(max(gap.size.low for gap in gaps), widest.size.high),
            interval=Span(least, max(gap.interval.high for gap in gaps)),
        )

    def widest(self, stratum: int | None = None) -> Gap | None:
        """The largest gap over the judged levels, at the lowest level that has it."""
        gaps = filter(None, (self.gap(level, stratum) for level in self.judged))
        return max(gaps, key=lambda gap: round(gap.size.high, 12), default=None)

    def exactly(self, gap: Gap) -> Fraction:
        """`gap.size.high` with no rounding."""
        rows = self.rows[gap.stratum].tolist()
        most = self.holding(gap.stratum, gap.stronger, gap.level).high
        least = self.holding(gap.stratum, gap.weaker, gap.level).low
        return Fraction(most, rows[gap.stronger]) - Fraction(least, rows[gap.weaker])

    @cached_property
    def shown(self) -> list[SignificantGap]:
        """Each side that lies below another by more than chance, at its surest. Surest first."""
        behind, found = np.nan_to_num(self.limits.behind[..., self.judged], nan=-1.0), []
        for contrast, weaker in np.argwhere(behind.max(axis=2) > 0).tolist():
            own = behind[contrast, weaker]
            level = self.judged[own.argmax()]
            stratum = contrast if contrast < len(self.strata) else None
            stronger = int(self.limits.stronger[contrast, weaker, level])
            found.append(SignificantGap(level, stratum, stronger, weaker, float(own.max())))
        return sorted(found, key=lambda gap: -gap.least)

    @property
    def evidence(self) -> SignificantGap | None:
        """The surest difference over the judged levels; None if chance could explain them all."""
        return next(iter(self.shown), None)

    @cached_property
    def _gaps(self) -> dict[int, list[Gap]]:
        levels = range(self.proven.shape[2])
        return {k: [self._gap(level, k) for level in levels] for k in self.comparable}

    def _gap(self, level: int, stratum: int) -> Gap:
        present = np.flatnonzero(self.rows[stratum])
        low, high = (
            counts[stratum, present, level] / self.rows[stratum, present]
            for counts in (self.proven, self.possible)
        )
        spread = high[:, np.newaxis] - low
        np.fill_diagonal(spread, -np.inf)
        stronger, weaker = np.unravel_index(spread.argmax(), spread.shape)
        size = Span(max(0.0, float(low.max() - high.min())), float(spread.max()))
        limits = np.clip([self.lower[stratum, level], self.limits.upper[stratum, level]], 0, 1)
        return Gap(
            level,
            stratum,
            size,
            Span(*limits.tolist()),
            int(present[stronger]),
            int(present[weaker]),
        )


def measure_gaps(
    figures: Figures,
    groups: Grouping,
    *,
    within: Grouping | None = None,
    patients: Ints | None = None,
    at: int | None = None,
    alpha: float = ALPHA,
    seed: int = 0,
) -> GroupGaps:
    """Compare the share of rows that `figures` certifies, among `groups`, at every level.

    The intervals hold together, over all groups, strata and levels, with probability `1 - alpha`.
    That at the level `at`, which was chosen beforehand, need only hold there, and is narrower.
    Rows that share a number in `patients` are not taken as independent.
    """
    strata = within or Grouping.whole(len(figures))
    patients = np.arange(len(figures)) if patients is None else patients
    layout = SideLayout(strata.codes, groups.codes, patients, (len(strata), len(groups)))
    clusters = Clusters.of(layout)
    ends = np.array([figures.proven, figures.possible])
    width = judged_width = calibrate(layout, clusters, ends, alpha, seed)
    if at is not None:
        judged_width = calibrate(layout, clusters, (ends >= at).astype(np.int64), alpha, seed)
    return GroupGaps(
        groups=groups,
        strata=strata,
        figures=figures,
        patient_of_row=patients,
        rows=layout.total(layout.sides).astype(np.int64),
        patients=layout.total(clusters.sides).astype(np.int64),
        n_eff=effective_sizes(layout, clusters),
        proven=_holding(layout, figures.proven, figures.top),
        possible=_holding(layout, figures.possible, figures.top),
        at=at,
        alpha=alpha,
        seed=seed,
        width=width,
        judged_width=judged_width,
    )


def together(family: Sequence[GroupGaps]) -> list[GroupGaps]:
    """Widen all margins by one factor, until chance shows a gap in any in only `ALPHA` of tables.

    The tails add up, however the comparisons depend on each other.
    """
    tails = np.concatenate([each.judged_width.tail for each in family])
    factor = max(1.0, float(np.sort(tails)[-_TAIL]) * _PAST_A_TIE)

    def widened(width: Width) -> Width:
        return Width(width.z, width.stretch * factor, width.tail / factor)

    return [replace(each, judged_width=widened(each.judged_width)) for each in family]


def _holding(layout: SideLayout, levels: Ints, top: int) -> Ints:
    """[strata, groups, top + 1]: how many of each side's rows reach each level."""
    span = top + 2
    size = layout.shape[0] * layout.shape[1] * span
    tallies = np.bincount(layout.sides * span + levels + 1, minlength=size)
    return at_least(tallies.reshape(*layout.shape, span))[..., 1:]


def _limits(low: Floats, high: Floats, n_eff: Floats, width: Width) -> Limits:
    """From the shares that are proven and possible. Open rows count against each limit."""
    least, most = (Estimates.of(shares, n_eff, width.z) for shares in (low, high))
    behind, stronger = np.array(-np.inf), np.array(0)
    for group, (difference, below, _) in enumerate(differences(least, most)):
        limit = difference - width.stretch * below
        behind, stronger = np.fmax(behind, limit), np.where(limit > behind, group, stronger)
    uppers = [
        np.fmax.reduce(difference + width.stretch * above, axis=1)
        for difference, _, above in differences(most, least)
    ]
    return Limits(np.where(np.isinf(behind), np.nan, behind), stronger, np.fmax.reduce(uppers))
