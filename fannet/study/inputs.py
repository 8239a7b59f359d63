"""A table's rows as inputs of a model, whether that is read or only run."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.data.categories import Column
from fannet.data.matching import (
    Match,
    Skipped,
    find_incomplete,
    is_all_inputs,
    match_columns,
    read_cells,
)
from fannet.data.names import NameIndex, quoted
from fannet.data.noise_file import read_noise_file
from fannet.data.options import did_you_mean
from fannet.data.reading import TableSource, as_frame, pandas_frame, read_table
from fannet.data.roles import Roles, assign_roles, classes_in, relabelled, without_row_names
from fannet.data.scaler import Scaler, read_scaler
from fannet.data.table import Table
from fannet.errors import DisagreementError, InputError
from fannet.importers.bands import load_for_bands, threshold_for, with_bands
from fannet.importers.black_box import Unopened
from fannet.importers.deriving import derived_again, sample_after, with_derivation
from fannet.importers.loading import (
    load_model,
    narrowed_inputs,
    read_again,
    with_narrow_columns,
    with_scaler,
)
from fannet.importers.saved import is_fitted_object
from fannet.model.black_box import CompleteRows
from fannet.model.columns import Dtypes, OwnCells, narrow_dtypes, rows_of
from fannet.model.formula.derivation import DerivedModel, derivation_of
from fannet.model.formula.evaluation import FormulaRuntime
from fannet.model.formula.syntax import Formula, is_formula
from fannet.model.model import Mismatch, Model
from fannet.study.deriving import check_held_columns, check_risks, held_columns
from fannet.study.options import Options
from fannet.threads import for_rows

# Matching a table to a model that is only run, for an engine that needs no more.


def unopened(model: Any, table: Table, options: Options) -> Unopened:
    """An object that does not say how many inputs it has takes every column with no other role."""
    if is_formula(model):
        raise InputError("A formula is proven, and not only run. Leave out --engine search.")
    if options.derive is not None:
        raise InputError(
            "--engine search takes no --derive. Leave it out, or in Python search a function "
            "that computes the inputs and calls the model."
        )
    box = Unopened.of(model)
    if box.columns:
        return box
    roles = assign_roles(
        table, options, labelled=options.guesses_label or options.label is not None
    )
    count = len(roles.inputs or without_row_names(table, roles.rest))
    return replace(box, columns=(Column(),) * count)


def open_black_box(
    box: Unopened,
    table: Table,
    roles: Roles,
    match: Match,
    scaler: Scaler | None,
    options: Options,
    frame: Any,
) -> Model:
    """`frame` is the user's DataFrame, if the table is one."""
    labels = () if roles.label is None else classes_in(table, roles.label)
    cells = read_cells(table, match, box.columns, options.jobs)[0]
    model = box.open(
        cells,
        names=match.names if any(table.headers) else None,
        frame=frame,
        labels=() if options.bands else labels,
        threshold=threshold_for(options.bands) if options.bands else options.threshold,
        scaler=scaler,
        losable=_losable(match, options),
    )
    if options.bands:
        of_risk = model.probabilities(model.encode(cells[:1])) is not None
        return with_bands(model, options.bands, options.classes, of_risk=of_risk)
    return load_model(model, classes=options.classes)


def _losable(match: Match, options: Options) -> list[int]:
    """The inputs that the noise file says may be lost."""
    if options.noise_file is None:
        return []
    errors = read_noise_file(options.noise_file, options.decimal).errors
    names = NameIndex(match.names)
    return [j for error in errors if error.event == "missing" for j in names.matches(error.feature)]


# A table's rows as inputs of a model.


Cell = float | int | str | None


@dataclass(frozen=True, eq=False)
class Inputs:
    """Input `j` of the model is called `names[j]`, and is read from column `match.columns[j]`.

    cells [rows, inputs]: as `Model.encode` takes them.
    points [rows, scorer.inputs]: as it returns them. They may be the same array; change neither.
    own: the categorical cells as the table has them, which is how the user's model gets them.
    untouched: the columns of the user's own DataFrame, until the rows have been checked on them.
    read_elsewhere: the inputs of models that this one is compared with. A noise file may name them.
    scaler: what `--scaler` gave. `model` includes it.
    skipped: the rows that `--skip-incomplete` left out of `table`.
    """

    model: Model
    table: Table
    roles: Roles
    match: Match
    cells: Floats
    points: Floats
    own: OwnCells
    untouched: OwnCells = field(default_factory=dict)
    read_elsewhere: tuple[str, ...] = ()
    scaler: Scaler | None = None
    skipped: Skipped | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.match.names

    @property
    def labelled(self) -> bool:
        """Whether the table gives true classes."""
        return self.roles.label is not None

    @property
    def integer_types(self) -> dict[int, np.iinfo]:
        """The range of each input that the model takes as a whole number."""
        return {
            j: np.iinfo(feed.dtype)
            for feed in self.model.runtime.feeds
            if feed.dtype.kind == "i"
            for j in feed.columns
            if self.model.columns[j].kind == "integer" and self.model.columns[j].used
        }

    @cached_property
    def _indexes(self) -> tuple[NameIndex, NameIndex]:
        return NameIndex(self.names), NameIndex([c.name or "" for c in self.model.columns])

    def lookup(self, name: str) -> int | None:
        """The input that the table, or else the model, calls `name`."""
        found = self._indexes[0].matches(name) or self._indexes[1].matches(name)
        if len(found) > 1:
            choices = quoted(self.names[j] for j in found)
            raise InputError(f"{name!r} could be any of the inputs {choices}. Spell it exactly.")
        return found[0] if found else None

    def find(self, name: str, asked_by: str) -> int:
        """The input that the option `asked_by` names, or whose column it numbers from 1."""
        if (found := self.lookup(name)) is not None:
            return found
        if name.isdecimal() and (column := self.table.find(name, asked_by)) in self.match.columns:
            return self.match.columns.index(column)
        hint = did_you_mean(name, self.names) or f" Its inputs are {quoted(self.names, 20)}."
        raise InputError(f"{asked_by} names {name!r}, which is not an input of the model.{hint}")

    def fault(self, row: int, j: int, cause: str) -> InputError:
        return self.table.fault(row, self.match.columns[j] or 0, cause)

    def overflow(self, row: int) -> InputError:
        table = self.table
        return InputError(
            f"{table.name}, {table.line_word} {table.lines[row]}: {self.model.name} gives this "
            "row no class, because its scores overflow or are undefined, as the log of zero is. "
            "Check the row's values."
        )

    def take(self, rows: Ints) -> "Inputs":
        """The inputs of some rows only. `table` keeps all its rows."""
        own, untouched = rows_of(self.own, rows), rows_of(self.untouched, rows)
        cells, points = self.cells[rows], self.points[rows]
        return replace(self, cells=cells, points=points, own=own, untouched=untouched)

    def compare(self, rows: Ints, points: Floats) -> tuple[Ints, DisagreementError | None]:
        """The model's labels for `points`, noisy copies of `rows`, and any sign of misreading."""
        labels, found = self._compare(rows, points)
        if found is None:
            return labels, None
        row = int(rows[found.row])
        noisy = bool((points[found.row] != self.points[row]).any())
        return labels, self.disagreement(found, row, noisy=noisy)

    def disagreement(self, found: Mismatch, row: int, *, noisy: bool = False) -> DisagreementError:
        place = f"{self.table.line_word} {self.table.lines[row]} of {self.table.name}"
        place = f"on a noisy copy of {place}" if noisy else f"on {place}"
        return self.model.disagreement(found, place, self._blank_advice(row))

    def _compare(self, rows: Ints, points: Floats) -> tuple[Ints, Mismatch | None]:
        """The model is given the table's own categories, but for those that an event changed."""
        own = rows_of(self.own, rows)
        if not (own and (changed := self._changed(rows, points, list(own))).any()):
            return self.model.compare(points, own)
        labels, first = np.empty(len(rows), np.int64), None
        patterns, kinds = np.unique(changed, axis=0, return_inverse=True)
        for kind, pattern in enumerate(patterns):
            alike = np.flatnonzero(kinds.ravel() == kind)
            kept = {j: own[j][alike] for j, lost in zip(own, pattern, strict=True) if not lost}
            labels[alike], found = self.model.compare(points[alike], kept)
            if found and not first:
                first = found._replace(row=int(alike[found.row]))
        return labels, first

    def _changed(self, rows: Ints, points: Floats, columns: list[int]) -> Flags:
        """[rows, columns]: the categories of `points` that are not those of their `rows`."""
        changed = points[:, columns] != self.points[rows[:, np.newaxis], columns]
        for place, (column, category) in enumerate(self.model.indicators, len(self.names)):
            if category is None and column in columns:
                changed[:, columns.index(column)] |= points[:, place] != self.points[rows, place]
        return changed

    def replay(self, rows: Ints, points: Floats) -> Ints:
        """The labels that `compare` finds. Any sign of misreading is raised."""
        labels, error = self.compare(rows, points)
        if error:
            raise error
        return labels

    def _blank_advice(self, row: int) -> str:
        """A fitted imputer or encoder takes only its own kind of blank for a missing cell."""
        blanks = [
            f"{self.names[j]!r} holds {cells[row : row + 1].tolist()[0]!r}"
            for j, cells in self.own.items()
            if np.isnan(self.cells[row, j]) and self.model.columns[j].knows_missing
        ]
        if not (blanks and self.model.original):
            return ""
        return (
            f" There, {' and '.join(blanks)}. The model tells None, NaN and '' apart, so write a "
            "missing cell as it was written in training."
        )

    def other_category(self, j: int) -> str:
        """One that the model does not name. Text is taken from the table, if that has any."""
        other, rows = self.model.columns[j].other_code, np.flatnonzero(self.cells[:, j] < 0)
        if isinstance(other, str) and len(rows) and j in self.own:
            return str(self.own[j][rows[0]])
        return str(other)

    def categories(self, j: int, rows: Ints | list[int], cells: Floats) -> list[Cell]:
        """The category in each of `cells` of input `j`; an unknown one as its row spells it."""
        column, place = self.model.columns[j], self.match.columns[j] or 0
        known = dict(enumerate(column.categories)) if column.used else {}
        written = self.table.written(place)[rows].tolist()
        tidied = self.table.texts(place, np.asarray(rows, np.int64)).tolist()
        texts = [w if isinstance(w, str) else t for w, t in zip(written, tidied, strict=True)]
        for lost in np.flatnonzero(np.isnan(cells) & ~np.isnan(self.cells[rows, j])):
            texts[lost] = ""
        for switched in np.flatnonzero((cells < 0) & (self.cells[rows, j] >= 0)):
            texts[switched] = self.other_category(j)
        return [known.get(k, text or None) for k, text in zip(cells.tolist(), texts, strict=True)]

    def named(self, rows: list[int], points: Floats) -> list[dict[str, Cell]]:
        """Each of `points`, a noisy copy of its row, by column name. None is a missing cell."""
        cells = self.model.decode(points)
        values: dict[str, list[Cell]] = {}
        for j, column in enumerate(self.model.columns):
            if self.match.columns[j] is None:
                continue
            if column.kind == "category":
                values[self.names[j]] = self.categories(j, rows, cells[:, j])
            else:
                kind = int if column.kind == "integer" else float
                values[self.names[j]] = [
                    kind(value) if value == value else None for value in cells[:, j].tolist()
                ]
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def read_inputs(
    model: Any, data: TableSource, options: Options, incomplete: Flags | None = None
) -> Inputs:
    """Read the model and the table, and match the one's inputs to the other's columns.

    incomplete [rows]: further rows for `--skip-incomplete` to leave out.
    """
    proves = options.traits.proves
    # A file's faults are told before the table's, unless it needs the table to be read.
    if proves and isinstance(model, str | os.PathLike) and not is_fitted_object(model):
        loaded: Any = model_as_asked(model, options)
        table = read_table(data, options, borrow=True)
    else:
        table = read_table(data, options, borrow=True)
        loaded = (
            model_for(model, data, table, options) if proves else unopened(model, table, options)
        )
    roles, match = match_table(table, loaded, options)
    table, skipped = relabelled(table, roles.label, options.relabel), None
    if options.skip_incomplete:
        skipped = find_incomplete(table, roles.label, match, loaded.columns, incomplete)
        table = replace(table.take(~skipped.rows), notes=(*table.notes, skipped.note))
    if proves:
        dtypes = Dtypes.of(table, match.columns)
        scaler = scaler_for(loaded, match, options, dtypes)
        loaded = with_answer(as_called(loaded, dtypes, scaler), options)
    else:
        frame = pandas_frame(data)
        box = loaded.with_cells(table, match.columns, frame)
        scaler = scaler_for(box, match, options, box.dtypes)
        loaded = open_black_box(box, table, roles, match, scaler, options, frame)
    return replace(inputs_of(loaded, table, roles, match, options.jobs, scaler), skipped=skipped)


def model_for(
    model: Any, data: Any, table: Table, options: Options, *, banded: bool = False
) -> Model:
    """The model as read. The table tells a fitted object's text columns from its numeric ones."""
    sample = None
    if is_fitted_object(model) and (sample := pandas_frame(data)) is None:
        sample = as_frame(table)
    return model_as_asked(model, options, sample, banded=banded)


def model_as_asked(
    model: Any, options: Options, sample: Any = None, *, banded: bool = False
) -> Model:
    """With the options' threshold, classes and `derive`. Bands wait for `with_answer`."""
    lines = None if options.derive is None else Formula.of(options.derive)
    sample, threshold = sample_after(lines, sample), options.threshold
    if options.bands and options.bands_decide:
        loaded = load_for_bands(model, options.bands, sample)
    else:
        banded = banded or not options.needs_classes
        loaded = load_model(
            model, threshold=threshold, classes=options.classes, sample=sample, banded=banded
        )
    return with_derivation(loaded, lines, options.inputs)


def with_answer(model: Model, options: Options) -> Model:
    """The last step of reading: any bands become the model's classes."""
    if options.bands and options.bands_decide:
        return with_bands(model, options.bands, options.classes)
    return model


def _read_by_formula(model: Model) -> set[int]:
    """The columns that the lines of `--derive` read, or all of them if the model is a formula."""
    if steps := derivation_of(model):
        return set(steps.measured.values())
    return set(range(len(model.columns))) if isinstance(model.runtime, FormulaRuntime) else set()


def _check_rounding(model: Model, dtypes: Dtypes) -> None:
    """Refuse a column whose type rounds in the user's call as it does not in the proof."""
    in_lines = _read_by_formula(model).intersection(dtypes.narrowed)
    for j, (column, dtype) in enumerate(zip(model.columns, dtypes.columns, strict=False)):
        if column.kind != "real" or not column.used:
            continue
        if dtype == np.float16:
            cause = "is stored as float16, which rounds too coarsely"
        elif j in in_lines:
            cause = "is stored as float32, but a formula reads it, in float64"
        else:
            continue
        raise InputError(
            f"{model.name}: the input {column.name or j + 1!r} {cause}. Convert its column with "
            "astype('float64'), for fannet and for your own calls."
        )


def as_called(model: Model, dtypes: Dtypes, scaler: Scaler | None) -> Model:
    """The model as its user calls it: on columns of these types, and behind any scaler."""
    _check_rounding(model, dtypes)
    if isinstance(model, DerivedModel):
        steps = model.derivation
        return derived_again(model, as_called(steps.model, steps.dtypes(dtypes), scaler))
    if model.original and model.original.call.dtypes != narrow_dtypes(dtypes):
        model = read_again(model, dtypes)
    return with_scaler(model, scaler) if scaler else with_narrow_columns(model, dtypes)


def scaler_for(
    model: Model | Unopened, match: Match, options: Options, dtypes: Dtypes
) -> Scaler | None:
    if options.scaler is None:
        return None
    scaler = read_scaler(options.scaler, options.decimal)
    if isinstance(model, DerivedModel):
        return scaler_without_table(scaler, model, options, dtypes)
    return _before_inputs(scaler, model.columns, match, dtypes)


def _before_inputs(
    scaler: Scaler, inputs: Sequence[Column], match: Match, dtypes: Dtypes
) -> Scaler:
    """A fitted scaler reads all of a polars DataFrame as float64."""
    found = scaler.for_inputs(inputs, match, () if dtypes.polars else dtypes.columns)
    return replace(found, narrowed=narrowed_inputs(inputs, dtypes))


def scaler_without_table(
    scaler: Scaler, model: Model, options: Options, dtypes: Dtypes | None
) -> Scaler:
    """`--scaler` before any table is seen. If nothing names the inputs, its own order holds."""
    own = [column.name or "" for column in model.columns]
    if steps := derivation_of(model):  # The scaler comes after the lines.
        own = [steps.lines.get(k, name) for k, name in enumerate(steps.names)]
        model, dtypes = steps.model, dtypes and steps.dtypes(dtypes)
    names = tuple(own) if all(own) else options.inputs or scaler.features
    if names is not None and len(names) != len(own):
        raise InputError(f"{scaler.name}: needs a row for each of the model's {len(own):,} inputs.")
    numbered = tuple(f"column{j + 1}" for j in range(len(own)))
    match = Match("name", (), names or numbered, ())
    found = _before_inputs(scaler, model.columns, match, dtypes or Dtypes())
    return replace(found, features=names)


def check_scaler(scaler: Scaler, model: Model, match: Match) -> None:
    """Refuse a table that is matched by position, and whose order is not the scaler's."""
    if match.by == "position" and not all(column.name for column in model.columns):
        scaler.for_inputs(model.columns, match)


def match_table(table: Table, model: Model, options: Options) -> tuple[Roles, Match]:
    """The table has no label under `--no-label`, or if every column is an input."""
    if isinstance(model, DerivedModel) and options.inputs:  # They have named the model's own.
        options = replace(options, inputs=None)
    roles = assign_roles(table, options, labelled=options.label is not None)
    held = held_columns(table, model).values()
    measured = roles._replace(rest=[place for place in roles.rest if place not in held])
    if options.guesses_label and not is_all_inputs(table, measured, model.columns, model.classes):
        roles = assign_roles(table, options)
    elif not options.guesses_label and roles.label is None and not options.no_label:
        try:
            return roles, match_columns(table, roles, model.columns)
        except InputError:  # Where the model names no inputs, an outcome is one column too many.
            with suppress(InputError):
                apart = assign_roles(table, options)._replace(label=None)
                return apart, match_columns(table, apart, model.columns)
    return roles, match_columns(table, roles, model.columns)


def inputs_of(
    loaded: Model, table: Table, roles: Roles, match: Match, jobs: int, scaler: Scaler | None = None
) -> Inputs:
    """Read the cells of a table whose columns have been matched. `loaded` includes any `scaler`."""
    if loaded.original:
        from fannet.study.containers import check_container

        check_container(loaded, table, match)
    cells, own = read_cells(table, match, loaded.columns, jobs)
    own = {j: values.copy() for j, values in own.items()}
    if loaded.original:
        loaded = replace(loaded, original=loaded.original.with_blanks(cells, own))
    fitted = loaded.original or (scaler and scaler.fitted)
    untouched = _untouched(table, match) if fitted else {}
    # A large table is held once: as its own columns, as cells, and as points.
    table = replace(table, frame=None).owning(
        {
            place: cells[:, j]
            for j, (place, column) in enumerate(zip(match.columns, loaded.columns, strict=True))
            if place is not None and column.used and column.kind != "category"
        }
    )
    rows, width = cells.shape
    extremes = for_rows(lambda part: np.abs(cells[part]).max(), rows, width, jobs)
    largest = np.max(extremes)  # NaN if a cell is missing
    points = loaded.encode(cells) if loaded.indicators or np.isnan(largest) else cells
    inputs = Inputs(loaded, table, roles, match, cells, points, own, untouched, scaler=scaler)
    if isinstance(loaded.scorer, CompleteRows) and not loaded.scorer.complete(points).all():
        _require_all_numbers(inputs)
    precision = loaded.scorer.precision
    limit = float(np.finfo(precision).max)
    if not largest <= limit and len(too_large := np.argwhere(np.abs(cells) > limit)):
        row, j = too_large[0]
        raise inputs.fault(row, j, f"{cells[row, j]:g} is too large for the model's {precision}.")
    for j, kind in inputs.integer_types.items():
        if len(
            beyond := np.flatnonzero((cells[:, j] < kind.min) | (cells[:, j] >= -float(kind.min)))
        ):
            row = beyond[0]
            cause = f"{cells[row, j]:.0f} is outside the range of the model's {kind.dtype} input."
            raise inputs.fault(row, j, cause)
    check_held_columns(inputs)
    check_risks(inputs)
    return inputs


def _untouched(table: Table, match: Match) -> OwnCells:
    if table.frame is None:
        return {}
    columns = [column.array for _, column in table.frame.items()]
    found = {j: columns[place] for j, place in enumerate(match.columns) if place is not None}
    return found if table.origin is None else rows_of(found, table.origin)


def _require_all_numbers(inputs: Inputs) -> None:
    """An imputer may fill a blank from a column that the classifier has no other use for."""
    for column, place in zip(inputs.model.columns, inputs.match.columns, strict=True):
        if place is None and column.kind != "category":
            raise InputError(
                f"{inputs.table.name}: has no column {column.name!r}, which the model's imputer "
                "may read to fill a blank. Add it, or give --skip-incomplete."
            )
