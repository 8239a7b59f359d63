"""Finding columns that are computed from others: sums, products, ratios, powers and logarithms.

Each is a linear relation among a few columns, or among their logarithms. For every column at once,
forward selection proposes the others that explain it best, and least squares gives their weights.
That is only a hint. A relation is reported if, with simple weights such as 1, -2 or 1/5, it holds
to within the rounding of its cells, and far too closely for chance or for mere correlation.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints

# The kinds of relation that are sought, and how one is written.


FEWEST_ROWS = 5
SHARE_HELD = 0.9
"""A relation must hold in this share of the rows. The others may be imputed or mistyped."""


class Scale(Enum):
    """What is done to a column before a linear relation is sought."""

    PLAIN = auto()
    LOG = auto()
    LOG_OF_ONE_MORE = auto()
    LOG_OF_SHARE = auto()  # of x / (1 + x), which is part / whole if x is part / (whole - part)


class Form(NamedTuple):
    """A kind of relation: `column = constant + Σ weight × source`, each side on its own scale.

    weights: the sizes that a weight may have. `fewest` and `most` count the sources.
    """

    column: Scale
    sources: Scale
    weights: tuple[float, ...]
    fewest: int
    most: int


_FACTORS = (*range(1, 11), 1.5, 100, 1000)
_LOGARITHMS = {"ln": 1.0, "log2": 1 / np.log(2), "log10": 1 / np.log(10)}
SUM = Form(Scale.PLAIN, Scale.PLAIN, (*_FACTORS, *(1 / factor for factor in _FACTORS)), 2, 12)
PRODUCT = Form(Scale.LOG, Scale.LOG, (1, 2, 3, 1 / 2, 1 / 3), 1, 5)
PART_TO_REST = Form(Scale.LOG_OF_SHARE, Scale.LOG, (1,), 2, 2)  # albumin to globulin, say
_LOG = Form(Scale.PLAIN, Scale.LOG, tuple(_LOGARITHMS.values()), 1, 2)
FORMS = (SUM, PRODUCT, PART_TO_REST, _LOG, _LOG._replace(sources=Scale.LOG_OF_ONE_MORE, most=1))


class Relation(NamedTuple):
    """`column` is computed from `sources`. Both are positions among the columns searched.

    misfit: what the relation leaves, as a multiple of what rounding would.
    """

    form: Form
    column: int
    sources: tuple[int, ...]
    weights: tuple[float, ...]
    constant: float = 0.0
    misfit: float = 0.0

    @property
    def oddness(self) -> tuple[int, float]:
        """Of two that hold, the likelier has fewer digits in its constant, or else fits better."""
        shown = self.constant if self.form.column is Scale.PLAIN else np.exp(self.constant)
        digits = np.format_float_positional(abs(shown), 6, fractional=False).replace(".", "")
        return len(digits.strip("0")) if self.constant else 0, self.misfit

    def formula(self, names: Sequence[str], times: str = "×") -> str:
        """The right-hand side, such as `10000 × weight / height^2`."""
        terms = zip((names[j] for j in self.sources), self.weights, strict=True)
        ordered = sorted(terms, key=lambda term: term[1] < 0)
        if self.form is PART_TO_REST:
            (part, _), (whole, _) = ordered
            return f"{part} / ({whole} - {part})"
        if self.form is PRODUCT:
            return _product_text(ordered, float(np.exp(self.constant)), times)
        parts = [(self._term_text(name, abs(weight), times), weight) for name, weight in ordered]
        if self.constant:
            place = 0 if ordered[0][1] < 0 else len(parts)
            parts.insert(place, (f"{abs(self.constant):g}", self.constant))
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for part, sign in parts)
        return text.removeprefix("+ ")

    def _term_text(self, name: str, size: float, times: str) -> str:
        if self.form is not SUM:
            function = min(_LOGARITHMS, key=lambda known: abs(_LOGARITHMS[known] - size))
            return f"{function}({name if self.form is _LOG else '1 + ' + name})"
        top, bottom = Fraction(size).limit_denominator(1000).as_integer_ratio()
        return (
            (f"{top} {times} " if top > 1 else "") + name + (f" / {bottom}" if bottom > 1 else "")
        )


def _product_text(terms: list[tuple[str, float]], factor: float, times: str) -> str:
    text = f"{factor:g}"
    for name, power in terms:
        text += f" {'/' if power < 0 else times} {name}"
        text += {1: "", 1 / 3: "^(1/3)"}.get(abs(power), f"^{abs(power):.3g}")
    return text.removeprefix(f"1 {times} ")


class Scaled(NamedTuple):
    """Columns on one scale, as `values` and the `steps` they are rounded to. [columns, rows]."""

    values: Floats
    steps: Floats

    def take(self, column: int) -> "Scaled":
        return Scaled(self.values[[column]], self.steps[[column]])

    def on(self, scale: Scale) -> "Scaled":
        """Plain columns on another scale. A zero has no logarithm, and counts as blank."""
        values, steps = self
        if scale is Scale.PLAIN:
            return self
        if scale is Scale.LOG_OF_ONE_MORE:
            values = 1 + values
        elif scale is Scale.LOG_OF_SHARE:
            values, steps = values / (1 + values), steps / (1 + values) ** 2
        logs = np.log(np.abs(values))
        return Scaled(np.where(np.isfinite(logs), logs, np.nan), steps / np.abs(values))


# Proposing relations, for all columns at once. A poor proposal only loses a relation.


_AT_ONCE = 64  # columns, so that their arrays stay in the cache
_FEW_COLUMNS, _NARROW, _WIDE = 16, 64, 512
_FEW_ROWS, _ENOUGH_ROWS, _MANY_ROWS = 16, 30, 100


def hints(form: Form, targets: Scaled, sources: Scaled) -> Iterator[Relation]:
    """Relations that look likely. Wide tables are searched for fewer terms, to keep it quick."""
    width, rows = targets.values.shape
    most = min(
        form.most, width - 1, rows - 3, 12 if width <= _NARROW else 5 if width <= _WIDE else 3
    )
    if most < form.fewest:
        return
    columns, picks, left = map(
        np.concatenate, zip(*_proposals(targets, sources, most), strict=True)
    )
    for count in range(form.fewest, most + 1):
        # Stray rows hide much of a relation from the correlations, but its last term still helps.
        likely = np.flatnonzero(
            (left[:, count] < 0.3) & (left[:, count] < 0.85 * left[:, count - 1])
        )
        for part in _parts(likely):
            yield from _fit(form, columns[part], picks[part, :count], targets, sources)


def _parts(items: Ints) -> Iterator[Ints]:
    return (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))


def _proposals(targets: Scaled, sources: Scaled, most: int) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Batches of columns, each with what `_select` finds for them."""
    width, rows = targets.values.shape
    # Complete rows show a relation best. The next best are those in which its result is not blank.
    present = ~np.isnan(targets.values) | (width > _NARROW)
    if (complete := ~np.isnan(sources.values).any(axis=0)).sum() >= _ENOUGH_ROWS:
        present[:] = complete
    alike: dict[bytes, list[int]] = {}
    for column, own in enumerate(present):
        alike.setdefault(own.tobytes(), []).append(column)
    for group in alike.values():
        own = present[group[0]]
        units = _standardised(sources.values[:, own])
        correlations = units @ units.T
        for columns in _parts(np.array(group)):
            shared = _standardised(targets.values[columns][:, own]) @ units.T
            firsts = None
            if rows <= _FEW_ROWS and width <= _FEW_COLUMNS:  # chance misleads, so try every start
                others = columns[:, None] != np.arange(width)
                places, firsts = np.nonzero(others)
                columns, shared = columns[places], shared[places]
            picks, left = _select(columns, shared.copy(), correlations, most, firsts)
            yield columns, picks, left
            if rows <= _MANY_ROWS and width > _FEW_COLUMNS and most > 1:
                # Among many alike, the first pick is a guess, which the second helps to mend.
                yield columns, *_select(columns, shared, correlations, most, picks[:, 1])


def _standardised(values: Floats) -> Floats:
    """Each of [columns, rows] with mean 0 and length 1. A blank, or a constant column, is 0."""
    means = np.nansum(values, axis=1) / np.count_nonzero(~np.isnan(values), axis=1)
    centred = np.where(np.isnan(values), 0.0, values - means[:, None])
    lengths = np.linalg.norm(centred, axis=1)
    varies = (lengths > 1e-9 * np.abs(means)) & np.isfinite(lengths)
    return np.where(varies[:, None], centred / lengths[:, None], 0.0)


def _select(
    columns: Ints, shared: Floats, correlations: Floats, most: int, firsts: Ints | None
) -> tuple[Ints, Floats]:
    """Forward selection for each of `columns`, whose correlations with all sources are `shared`.

    It starts from `firsts`, if given. Returns the sources [columns, most] in the order
    picked, and the share of the variance [columns, most + 1] that is left before and after each.
    """
    each = np.arange(len(columns))
    picks, left = np.empty((len(columns), most), np.int64), np.ones((len(columns), most + 1))
    unexplained = np.ones(shared.shape)  # of each source's variance, by those picked
    unexplained[each, columns] = np.inf
    directions: list[Floats] = []
    for step in range(most):
        gains = shared * shared / np.maximum(unexplained, 1e-10)
        picks[:, step] = best = gains.argmax(axis=1) if step or firsts is None else firsts
        left[:, step + 1] = np.maximum(left[:, step] - gains[each, best], 0)
        if step + 1 == most:
            break
        length = np.sqrt(np.maximum(unexplained[each, best], 1e-10))[:, None]
        direction = correlations[best]
        for earlier in directions:
            direction -= earlier * earlier[each, best][:, None]
        directions.append(direction := direction / length)
        shared -= direction * (shared[each, best][:, None] / length)
        unexplained -= direction * direction
        unexplained[each, best] = np.inf
    return picks, np.where(left < 1e-12, 0.0, left)


def _fit(
    form: Form, columns: Ints, picks: Ints, targets: Scaled, sources: Scaled
) -> Iterator[Relation]:
    """Fit each of `columns` to its `picks` [columns, count], and keep those that come close."""
    wanted, given = targets.values[columns], sources.values[picks]
    complete = ~np.isnan(wanted + given.sum(axis=1))
    kept = complete
    for _ in range(3):  # each fit leaves out the rows that strayed from the one before
        weights, misses, spreads = least_squares(wanted, given, kept)
        middle = np.count_nonzero(complete, axis=1, keepdims=True) // 2
        typical = np.take_along_axis(np.sort(misses, axis=1), middle, axis=1)
        near = misses <= 5 * typical + 1e-9 * spreads.max(axis=1, keepdims=True)
        squares = np.where(kept, misses * misses, 0.0)
        if (2 * (squares * near).sum(axis=1) >= squares.sum(axis=1)).all():
            break
        kept = near
    weights[np.abs(weights) * spreads < 2 * typical + 1e-7 * spreads.min(axis=1)[:, None]] = 0
    rounding = targets.steps[columns] + (np.abs(weights)[:, :, None] * sources.steps[picks]).sum(1)
    close = (misses <= rounding).sum(axis=1) >= SHARE_HELD * complete.sum(axis=1)
    if not close.any():
        return

    allowed = np.array(form.weights)
    distances = np.abs(np.log(np.abs(weights)[:, :, None] / allowed))
    simple = np.sign(weights) * allowed[distances.argmin(axis=2)]
    close &= ((distances.min(axis=2) < 0.15) | (weights == 0)).all(axis=1)
    for k in np.flatnonzero(close & (np.count_nonzero(weights, axis=1) >= form.fewest)):
        terms = {int(j): float(w) for j, w in sorted(zip(picks[k], simple[k], strict=True)) if w}
        if columns[k] not in terms:
            yield Relation(form, int(columns[k]), tuple(terms), tuple(terms.values()))


def least_squares(wanted: Floats, given: Floats, kept: Flags) -> tuple[Floats, Floats, Floats]:
    """Fit `wanted` [fits, rows] by `given` [fits, terms, rows] and a constant, in the rows `kept`.

    Returns the weights [fits, terms], each row's miss, and the terms' standard deviations.
    """
    both = np.concatenate([given, wanted[:, None]], axis=1)
    counts = np.maximum(kept.sum(axis=1), 1)[:, None, None]
    both -= np.where(kept[:, None], both, 0.0).sum(axis=2, keepdims=True) / counts
    used = np.where(kept[:, None], both, 0.0)
    products = used @ used.transpose(0, 2, 1) / counts
    spreads = np.sqrt(products.diagonal(axis1=1, axis2=2))
    scaled = products / spreads[:, :, None] / spreads[:, None]
    scaled[~np.isfinite(scaled)] = 0
    ridge = 1e-12 * np.eye(given.shape[1])
    weights = np.linalg.solve(scaled[:, :-1, :-1] + ridge, scaled[:, :-1, -1:])[:, :, 0]
    weights = np.where(spreads[:, :-1] > 0, weights * spreads[:, -1:] / spreads[:, :-1], 0.0)
    misses = np.abs(both[:, -1] - (weights[:, None] @ both[:, :-1])[:, 0])
    return weights, misses, spreads[:, :-1]


# Telling a column that is computed from one that is only correlated with others.


_SHARPNESS = 5.0  # each term explains at least this many times what the relation leaves
_SURE_BITS = 16  # chance gives a relation in about one table of 2**16
_NEAR_COPY = 0.95  # a correlation


def confirmed(hint: Relation, plain: Scaled, column: Scaled, given: Scaled) -> Relation | None:
    """The relation with its constant, solved for its computed column; None if it is not sure."""
    form, members = hint.form, [hint.column, *hint.sources]
    weights = np.array([1, *np.negative(hint.weights)])
    column = column.on(form.column)
    values = np.vstack([column.values, given.values[members[1:]]])
    steps = np.vstack([column.steps, given.steps[members[1:]]])
    rows = np.flatnonzero(~np.isnan(values).any(axis=0))
    one_scale, multiplies = form.column is form.sources, form.column is not Scale.PLAIN
    if len(rows) < FEWEST_ROWS or (one_scale and _among_near_copies(values[:, rows], weights)):
        return None
    rows = rows[np.lexsort(values[::-1, rows])]
    differs = (values[:, rows[1:]] != values[:, rows[:-1]]).any(axis=0)
    rows = rows[np.append(True, differs)]  # repeats show nothing
    values, steps = values[:, rows], steps[:, rows] * np.abs(weights)[:, None]
    totals, limits = weights @ values, 0.525 * steps.sum(axis=0)  # half of each step, and a little
    constant = _roundest_constant(totals, limits, multiplies)
    factors = np.count_nonzero(np.abs(weights) != (np.abs(weights).min() if multiplies else 1))
    if form is SUM and factors and constant:  # so much freedom would fit a mere correlation
        return None
    if form is PART_TO_REST and (constant or sum(hint.weights)):
        return None

    misses = np.abs(totals - constant)
    held = misses <= limits
    if held.sum() < max(FEWEST_ROWS, SHARE_HELD * len(rows)):
        return None
    misses, errors = misses[held], steps[:, held] / np.sqrt(12)  # rounding's standard deviation
    misfit = float(np.sqrt(np.mean(misses**2 / (errors**2).sum(axis=0))))
    if misfit > 1.25 + 1 / len(misses):
        return None

    spread, sharpness = _least_spread(weights[:, None] * values[:, held]), _SHARPNESS
    if len(members) == 2 or form is PART_TO_REST:  # these must also be told from a straight line
        spread = min(spread, _curvature(plain.values[members][:, rows[held]]) * values[0].std())
    if form is PRODUCT and (len(members) == 2 or factors > 1):
        sharpness *= 4  # with free powers, correlated columns often follow some formula roughly
    elif multiplies and not (factors or constant):
        sharpness /= 2  # nothing was fitted
    miss, own_errors = float(misses.mean()), np.median(errors, axis=1)
    free_rows = len(misses) - 2 * bool(constant)
    bits = free_rows * np.log2(spread / max(miss, own_errors.min() / 2))
    choices = len(members) * np.log2(2 * len(plain.values)) + factors * np.log2(len(form.weights))
    if not (spread > sharpness * miss and bits > choices + _SURE_BITS):
        return None

    chosen = 0
    if one_scale:  # what the relation leaves is the rounding of the column that was computed
        unlike = np.abs(np.log(own_errors / max(miss, own_errors.min())))
        chosen = max(np.flatnonzero(unlike < unlike.min() + 1).tolist(), key=members.__getitem__)
    others = sorted(set(range(len(members))) - {chosen}, key=members.__getitem__)
    scale = weights[chosen]
    return Relation(
        form,
        members[chosen],
        tuple(members[k] for k in others),
        tuple((-weights[others] / scale).tolist()),
        _roundest_constant(totals / scale, limits / abs(scale), multiplies),
        misfit,
    )


def _among_near_copies(values: Floats, weights: Floats) -> bool:
    """Columns that nearly repeat, as in a spectrum, meet any relation whose weights cancel."""
    return abs(weights.sum()) < 1e-9 and _correlations(values).max() > _NEAR_COPY


def _roundest_constant(totals: Floats, limits: Floats, logarithmic: bool) -> float:
    """The number with the fewest digits that is within `limits` of about as many `totals` as any.

    If they are `logarithmic`, the digits are those of its exponential.
    """
    lows, highs = np.sort(totals - limits), np.sort(totals + limits)

    def reached(points: Floats) -> Ints:
        return np.searchsorted(lows, points, "right") - np.searchsorted(highs, points, "left")

    low = lows[reached(lows).argmax()]
    middle = (low + highs[min(np.searchsorted(highs, low), len(highs) - 1)]) / 2
    shown = np.exp(middle) if logarithmic else middle
    rounded = np.array([float(f"{shown:.{digits}g}") for digits in range(1, 10)])
    choices = np.append(0.0, np.log(rounded) if logarithmic else rounded)
    counts = reached(choices)
    return float(choices[np.argmax(counts >= 0.97 * counts.max())])


def _least_spread(terms: Floats) -> float:
    """The typical miss of the best relation that does without one of `terms` [terms, rows]."""
    sources = terms[1:]
    others = np.array([np.delete(sources, k, axis=0) for k in range(len(sources))])
    wanted = np.broadcast_to(terms[0], sources.shape)
    misses = least_squares(wanted, others, np.ones(sources.shape, bool))[1]
    return float(np.median(misses, axis=1).min())


def _curvature(values: Floats) -> float:
    """The share of the first column's spread that no straight line of one other column explains."""
    return float(np.sqrt(max(1 - np.square(_correlations(values)).max(), 0)))


def _correlations(values: Floats) -> Floats:
    """The first of `values` [columns, rows] with each of the others."""
    return np.asarray(np.corrcoef(values))[0, 1:]


# From a table's cells to its relations.


ROWS_READ = 200
"""So many rows settle a relation, however long the table is."""
_DIGITS = 6  # float32 keeps this many, so later digits count as rounded away


def find_relations(cells: Floats) -> list[Relation]:
    """The relations among the columns of `cells` [rows, columns], in which NaN is a blank.

    Where the rounding leaves open which column of a relation is the computed one, it is the last.
    """
    if len(cells) < FEWEST_ROWS:
        return []
    found: dict[frozenset[int], Relation] = {}
    with np.errstate(all="ignore"):  # what is blank, constant or too large fails every test
        values = np.ascontiguousarray(cells.T)
        plain = Scaled(values, _rounding_steps(values))
        # A computed column may have had its digits cut off, and then lies half a step too low.
        uncut = Scaled(values + np.sign(values) * plain.steps / 2, plain.steps)
        scaled = {scale: plain.on(scale) for scale in Scale}
        for form in FORMS:
            targets, sources, settled = scaled[form.column], scaled[form.sources], set()
            for hint in dict.fromkeys(hints(form, targets, sources)):
                if (members := frozenset([hint.column, *hint.sources])) in settled:
                    continue
                for table in (plain, uncut):
                    if sure := confirmed(hint, plain, table.take(hint.column), sources):
                        settled.add(members)
                        found[members] = min(
                            found.get(members, sure), sure, key=attrgetter("oddness")
                        )
    simplest = sorted(found.values(), key=lambda own: (len(own.sources), own.sources), reverse=True)
    return sorted({own.column: own for own in simplest}.values(), key=lambda own: own.column)


def _rounding_steps(values: Floats) -> Floats:
    """[columns, rows]: the last place of each cell, by its column's decimals or its digits."""
    sizes = np.abs(values)
    sizes[sizes == 0] = np.nan
    leading = np.floor(np.log10(sizes) + 1e-7)
    digits = np.rint(sizes / 10 ** (leading + 1 - _DIGITS))
    lengths = np.where(np.isnan(digits), np.nan, _DIGITS)
    for zeros in range(1, _DIGITS):
        shortened = digits / 10**zeros
        lengths -= shortened == np.rint(shortened)
    # The lower quartile of the places, since an imputed mean has more decimals than a measurement.
    places = np.sort(leading + 1 - lengths, axis=1)
    quartile = np.count_nonzero(~np.isnan(places), axis=1, keepdims=True) // 4
    decimals = np.take_along_axis(places, quartile, axis=1)
    return np.asarray(10 ** np.fmax(decimals, leading + 1 - np.fmax.reduce(lengths, 1)[:, None]))
