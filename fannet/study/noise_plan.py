"""From the noise options to the inputs that move, how far they move, and their region."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from fannet.arrays import Floats
from fannet.data.names import as_argument, listed, quoted
from fannet.data.noise_file import NoiseSize, read_noise_file
from fannet.data.options import TableOptions
from fannet.data.reading import read_table
from fannet.data.table import Table
from fannet.errors import InputError
from fannet.regions.levels import Levels
from fannet.regions.region import Region, Source
from fannet.study.inputs import Inputs
from fannet.study.options import Options

_CATEGORY = "a category"


@dataclass(frozen=True)
class NoisePlan:
    """Every input of the model, by position, has either a size of noise or a reason to be fixed.

    source: the table that the sizes came from, if that is not the one under study.
    """

    sizes: dict[int, NoiseSize]
    fixed: dict[int, str]
    source: Table | None = None
    notes: tuple[str, ...] = ()

    @property
    def files(self) -> list[Path]:
        return [self.source.path] if self.source is not None and self.source.path else []


def plan_noise(inputs: Inputs, options: Options) -> NoisePlan:
    fixed = _fixed_inputs(inputs, options)
    noisy = [j for j in range(len(inputs.names)) if j not in fixed]
    kind = options.levels.kind
    if kind == "file":
        plan = _from_noise_file(inputs, options, noisy, fixed)
    elif kind in ("range", "std"):
        plan = _from_spreads(inputs, options, noisy, fixed)
    else:
        if options.noise is None:
            _refuse_centred(inputs, noisy)
        plan = NoisePlan(dict.fromkeys(noisy, NoiseSize(100.0, kind == "relative")), fixed)
    if not plan.sizes:
        reasons = listed(f"{inputs.names[j]!r} ({reason})" for j, reason in plan.fixed.items())
        raise InputError(f"No input is left for noise to move. Held fixed: {reasons}.")
    return plan


def build_region(inputs: Inputs, plan: NoisePlan, levels: Levels, grid: bool) -> Region:
    centre, width = inputs.points, inputs.points.shape[1]
    relative, absolute = np.zeros((2, width))
    applies, whole = np.zeros(centre.shape, bool), np.zeros(width, bool)
    floor, ceiling = np.full(width, -np.inf), np.full(width, np.inf)
    sizes = {size.size for size in plan.sizes.values()}
    steps = {size: Fraction(levels.step) * Fraction(size) / 100 for size in sizes}
    for j, size in plan.sizes.items():
        per_level = steps[size.size]
        if size.percent:
            relative[j] = float(per_level / 100)
        else:
            absolute[j] = float(per_level)
        whole[j] = inputs.model.columns[j].kind == "integer"
        floor[j] = np.ceil(size.minimum) if whole[j] else size.minimum
        ceiling[j] = np.floor(size.maximum) if whole[j] else size.maximum
    applies[:, : inputs.cells.shape[1]] = ~np.isnan(inputs.cells)
    source = Source(relative, absolute, applies)
    region = Region(centre, (source,), floor, ceiling, whole, grid, levels.top)
    _refuse_overflow(inputs, region, levels)
    return region


def _refuse_overflow(inputs: Inputs, region: Region, levels: Levels) -> None:
    """An integer input wraps round past the range of its type, where no proof would hold."""
    types = {
        j: np.iinfo(feed.dtype)
        for feed in inputs.model.runtime.feeds
        for j in feed.columns
        if inputs.model.columns[j].kind == "integer" and inputs.model.columns[j].used
    }
    if not types:
        return
    columns, rows = list(types), np.arange(len(region.centre))
    limits = np.array([-float(kind.min) for kind in types.values()])

    def outside(level: int) -> list[list[int]]:
        lower, upper = (region.points(rows, np.array(end))[:, columns] for end in (-level, level))
        return np.argwhere((lower < -limits) | (upper >= limits)).tolist()

    if not outside(region.top):
        return
    level = bisect_left(range(region.top), True, key=lambda level: bool(outside(level)))
    row, place = outside(level)[0]
    j = columns[place]
    value, span = f"{region.centre[row, j]:.0f}", f"the range of the model's {types[j].dtype} input"
    if level == 0:
        raise inputs.fault(row, j, f"{value} is outside {span}.")
    raise inputs.fault(
        row,
        j,
        f"noise of {levels.text(level)} takes {value} outside {span}. Stay below that level with "
        "--max-noise, hold the column with --fixed, or give its min and max in a --noise-file.",
    )


def _fixed_inputs(inputs: Inputs, options: Options) -> dict[int, str]:
    columns = inputs.model.columns
    chosen = {inputs.find(name, "--features") for name in options.features or ()}
    held = {inputs.find(name, "--fixed") for name in options.fixed or ()}
    fixed = {}
    for j, column in enumerate(columns):
        if not column.used:
            fixed[j] = "not used by the model"
        elif column.kind == "category":
            fixed[j] = _CATEGORY
        elif j in held:
            fixed[j] = "named by --fixed"
        elif chosen and j not in chosen:
            fixed[j] = "not among --features"
        if j in chosen and j in fixed:
            raise InputError(
                f"--features names {inputs.names[j]!r}, but noise cannot move it: it is {fixed[j]}."
            )
    return fixed


def _present(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _refuse_centred(inputs: Inputs, noisy: Sequence[int]) -> None:
    if not (inputs.cells < 0).any():
        return
    centred = [
        inputs.names[j]
        for j in noisy
        if len(values := _present(inputs.cells[:, j]))
        and values.min() < 0 < values.max()
        and abs(values.mean()) < 0.75 * values.std()
    ]
    if 2 * len(centred) > len(noisy):
        raise InputError(
            f"{inputs.table.name}: {len(centred)} of the {len(noisy)} noisy columns look centred "
            f"on zero ({quoted(centred, 3)}), and a percent of a standardised value means nothing. "
            "Say what noise you mean: --noise std, --noise range, --noise absolute or "
            "--noise-file. If these are raw measurements, give --noise relative."
        )


def _from_spreads(
    inputs: Inputs, options: Options, noisy: Sequence[int], fixed: dict[int, str]
) -> NoisePlan:
    source, cells = None, inputs.cells[:, noisy]
    if options.spread_from is not None:
        layout = TableOptions(
            label=options.label, no_header=options.no_header, decimal=options.decimal
        )
        source = read_table(options.spread_from, layout)
        names = [inputs.table.names[inputs.match.columns[j] or 0] for j in noisy]
        cells = source.numbers([source.find(name, inputs.table.name) for name in names])
    sizes = {}
    for j, values in zip(noisy, map(_present, cells.T), strict=True):
        spread = np.ptp(values) if len(values) else 0.0
        if spread and options.noise == "std":
            spread = values.std(ddof=1)
        sizes[j] = NoiseSize(float(spread))
    if flat := [inputs.names[j] for j, size in sizes.items() if not size.size]:
        raise InputError(
            f"{(source or inputs.table).name}: there is no spread in {quoted(flat)}, so --noise "
            f"{options.noise} would move nothing there. Take spreads from a larger table with "
            f"--spread-from, or add --fixed {as_argument([*(options.fixed or ()), *flat])}"
        )
    return NoisePlan(sizes, fixed, source)


def _from_noise_file(
    inputs: Inputs, options: Options, noisy: Sequence[int], fixed: dict[int, str]
) -> NoisePlan:
    source, stated = read_noise_file(options.noise_file, options.decimal)
    given: dict[int, NoiseSize] = {}
    unknown = []
    for line, (name, size) in zip(source.lines, stated.items(), strict=True):
        place = f"{source.name}, {source.line_word} {line}"
        if (j := inputs.lookup(name)) is None:
            unknown.append(name)
        elif j in given:
            raise InputError(f"{source.name}: has two rows for {inputs.names[j]!r}.")
        elif fixed.get(j) == _CATEGORY and size != NoiseSize(0.0, size.percent):
            raise InputError(
                f"{place}: the model reads {name!r} as a category, which noise cannot move, so "
                "the result would not cover this error. Remove the row to go on without it."
            )
        elif options.features and j in noisy and not size.size:
            raise InputError(f"{place}: gives {name!r} no noise, but --features names it.")
        else:
            given[j] = size
    # A name that matches nothing beside an input with no size is most likely a misspelling.
    unsized = [inputs.names[j] for j in noisy if j not in given]
    if unsized and (unknown or options.features):
        stray = f", and names {quoted(unknown)}, which the model does not read" if unknown else ""
        raise InputError(
            f"{source.name}: gives no noise for {quoted(unsized)}{stray}. Correct or add the rows, "
            "or hold those inputs with --fixed."
        )
    sizes = {j: given[j] for j in noisy if j in given and given[j].size}
    for j, size in sizes.items():
        values = inputs.cells[:, j]
        outside = (values < size.minimum) | (values > size.maximum)
        if outside.any():
            row = int(outside.argmax())
            limits = f"{size.minimum:g} to {size.maximum:g}"
            cause = f"{values[row]:g} is outside the limits, {limits}, that {source.name} gives."
            raise inputs.fault(row, j, cause)
    held = {j: "no noise in the noise file" for j in noisy if j not in sizes}
    notes = [f"{source.name}: {note}" for note in source.notes]
    if unknown:
        notes.append(f"The model does not read {quoted(unknown)} of the noise file.")
    if overruled := [
        f"{inputs.names[j]!r} ({fixed[j]})" for j in given if j in fixed and given[j].size
    ]:
        notes.append(f"The noise file's size is not applied to {listed(overruled)}.")
    return NoisePlan(sizes, dict(sorted((fixed | held).items())), source, tuple(notes))
