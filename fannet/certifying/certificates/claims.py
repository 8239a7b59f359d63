"""What a certificate claims: written from a study, and read back into one.

It states each thing once, and nothing that the model and the table determine, such as a box.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import onnx

import fannet
from fannet.arrays import Flags, Floats, Ints, Table
from fannet.certifying.edges import ends_on_cut
from fannet.certifying.outcomes import Outcomes, Status
from fannet.data.names import quoted
from fannet.data.noise_file import NoiseSize, StatedError, first_flaw
from fannet.data.options import TableOptions
from fannet.data.roles import row_names
from fannet.errors import InputError
from fannet.model.decision import ScoreAbove
from fannet.model.formula.derivation import derivation_of
from fannet.model.formula.syntax import Formula
from fannet.model.model import Model
from fannet.proofs.certificate import FORMAT, ROW, Reader, Record, RowClaims
from fannet.proofs.protocol import CELLS_AT_ONCE
from fannet.regions.levels import MAX_LEVELS, Levels
from fannet.study.agreement import ROWS_COMPARED, check_probes
from fannet.study.error_sheet import first_misfit
from fannet.study.inputs import Inputs
from fannet.study.noise_plan import (
    TRUE_FALSE,
    NoisePlan,
    build_region,
    check_derived,
    plan_as_given,
)
from fannet.study.options import Options
from fannet.study.study import Study, labels_and_predictions

# No option that names a file is among these: a certificate makes nothing be read or written.
_SETTINGS = (
    *(f.name for f in fields(TableOptions) if f.name not in ("relabel", "censored")),
    *("classes", "threshold", "features", "fixed"),
)
# Older certificates lack these.
_LATER_SETTINGS = ("no_label", "relabel", "skip_incomplete", "bands", "censored")
_LATER_SIZES = ("sd_percent", "sd_amount", "bias_percent", "bias_amount")
_KINDS = ("relative", "absolute", "range", "std", "file")
_NUMBER, _NOTHING = (int, float), (type(None),)
_OTHER_CLASS = -2  # a class that the model does not have


def claim_record(study: Study, arithmetic: str) -> Record:
    """Sizes of noise from another table are stated, since the checker is not given that table."""
    levels, at, stated = study.levels, study.options.at_level, study.plan.source is not None
    sizes = {name: _size_record(size) for name, size in study.noise_sizes.items()}
    sheet: Record = {}
    if len(sizes) < len(study.features):  # an earlier release then refuses the null sizes
        errors = [error._replace(feature=study.inputs.names[j]) for j, error in study.plan.errors]
        sheet = {"sheet": [error.record() for error in errors], "max_events": study.plan.max_events}
        if study.plan.normal:
            sheet["coverage_factor"] = study.plan.coverage
    record = inputs_record(study.inputs, study.options)
    # The checker applies no default of its own, since defaults change between releases.
    if flags := [name for name, reason in study.fixed.items() if reason == TRUE_FALSE]:
        record["settings"]["fixed"] = (*(study.options.fixed or ()), *flags)
    return {
        **record,
        "arithmetic": arithmetic,
        "classes": list(study.model.classes),
        "noise": "file" if stated else study.levels.kind,
        "noise_sizes": sizes if stated and not sheet else None,
        **sheet,
        "step": levels[1],
        "max_noise": levels[levels.top],
        "at": None if at is None else levels[at],
        "grid": study.options.grid,
    }


def inputs_record(inputs: Inputs, options: Options) -> Record:
    """Which model and table a certificate is about, and how they are read."""
    steps = derivation_of(inputs.model)
    return {
        "fannet": fannet.__version__,
        "model_sha256": list(inputs.model.digests.values()),
        "exporter": _exporter(inputs.model),
        "reading": inputs.model.reading_key,
        "data_sha256": inputs.table.quick_digest,
        "settings": {name: getattr(options, name) for name in _SETTINGS + _LATER_SETTINGS},
        "scaler": inputs.scaler and inputs.scaler.record(),
        "derive": steps and steps.formula.text,
    }


def _exporter(model: Model) -> str | None:
    """What wrote the export whose hash stands for a fitted object; None for a file."""
    return f"fannet {fannet.__version__}, onnx {onnx.__version__}" if model.original else None


def _size_record(size: NoiseSize) -> Record:
    low, high = (end if math.isfinite(end) else None for end in (size.minimum, size.maximum))
    return {"size": size.size, "percent": size.percent, "min": low, "max": high}


def row_claims(study: Study, outcomes: Outcomes) -> RowClaims:
    rows = np.empty(len(outcomes), ROW)
    rows["row"] = outcomes.row
    rows["label"] = study.labels[outcomes.row]
    rows["proven"] = outcomes.proven
    rows["broken"] = outcomes.broken
    rows["predicted"] = np.where(outcomes.broken > 0, outcomes.predicted, 0)
    points = outcomes.point
    if len(tied := np.flatnonzero(outcomes.are(Status.TIE))):
        ties = np.array(outcomes.close[tied].tolist())
        sure = is_tie(study, outcomes.row[tied], ties)
        tied, points = tied[sure], points.copy()
        rows["broken"][tied], points[tied] = outcomes.proven[tied] + 1, ties[sure]
        rows["predicted"][tied] = rows["label"][tied]
    return RowClaims(rows, points)


def is_tie(study: Study, rows: Ints, points: Floats) -> Flags:
    """Whether each point ties the vote, or lies where its level ends on a cut."""
    tied = ties_vote(study, rows, points)
    own = study.region, rows[~tied], points[~tied], study.labels[rows[~tied]]
    tied[~tied] = ends_on_cut(study.model, *own)
    return tied


def ties_vote(study: Study, rows: Ints, points: Floats) -> Flags:
    """Whether a rival ties with the class of each of `rows` at its point, but for rounding."""
    scorer, own = study.model.scorer, (np.arange(len(rows)), study.labels[rows])
    scores, reach = scorer.evaluate(points), scorer.rounding_reach(points)
    allowance = reach + reach[own][:, np.newaxis]
    tied = np.abs(scores - scores[own][:, np.newaxis]) <= allowance
    tied &= np.isfinite(allowance)  # where rounding has no bound, any scores would pass
    tied[own] = False
    return np.any(tied, axis=1)


@dataclass(frozen=True, eq=False)
class Claims:
    """Reads a certificate's claims. One of the wrong shape raises `InputError`."""

    file: Reader
    record: Record

    @property
    def version(self) -> int:
        return int(self.record["format"])

    def made_for(self, model: Model) -> bool:
        """Whether its proofs and points are for `model` as this release reads it."""
        return self.version == FORMAT and self.get("reading", (str,)) == model.reading_key

    def identifies(self, model: Model) -> bool:
        return bool(self.get("model_sha256", (list,)) == list(model.digests.values()))

    def can_identify(self, model: Model) -> bool:
        """Whether another hash means another model. An object's also changes with the exporter."""
        if not model.original:
            return True
        if self.version < 3:
            return False
        return self.get("exporter", (str, *_NOTHING)) in (None, _exporter(model))

    def get(self, key: str, kinds: tuple[type, ...], within: Any = None) -> Any:
        record = self.record if within is None else within
        if not isinstance(record, dict) or key not in record or type(record[key]) not in kinds:
            raise self.file.malformed(f"{key!r} is missing, or of the wrong type")
        if type(record[key]) in _NUMBER and not abs(record[key]) < 1e200:
            raise self.file.malformed(f"{key!r} is too large, or is no number")
        return record[key]

    @cached_property
    def levels(self) -> Levels:
        kind, step = self.get("noise", (str,)), self.get("step", _NUMBER)
        top = self.get("max_noise", _NUMBER)
        if kind in _KINDS and 1e-30 < step <= top < 1e30 and round(top / step) <= MAX_LEVELS:
            levels = replace(Levels.choose(kind, step, step, None), top=round(top / step))
            if levels[levels.top] == top:
                return replace(levels, of_true_values=self.record.get("command") == "predict")
        raise self.file.malformed("'noise', 'step' and 'max_noise' do not make a set of levels")

    @cached_property
    def _levels(self) -> dict[float, int]:
        return {level: index for index, level in enumerate([0, *self.levels.values])}

    def level(self, key: str, within: Any = None) -> int:
        """The number under `key` as a level, in whole steps; -1 for none."""
        level = self.get(key, _NUMBER + _NOTHING, within)
        if level is not None and level not in self._levels:
            raise self.file.malformed(f"the {key!r} {level} is not one of its levels")
        return self._levels.get(level, -1)

    def settings(self) -> Record:
        """The options that say how to read the model and the table."""
        settings, kinds = self.get("settings", (dict,)), (str, bool, list, *_NUMBER, *_NOTHING)
        names = (*_SETTINGS, *(name for name in _LATER_SETTINGS if name in settings))
        given = {name: self.get(name, kinds, settings) for name in names}
        if "scaler" in self.record:  # numbers only, and never a path
            given["scaler"] = self.get("scaler", (dict, *_NOTHING))
        if self.record.get("derive") is not None:
            given["derive"] = Formula(self.get("derive", (str,)))
        return given

    def options(self, jobs: int, kind: type[Options] = Options, **own: Any) -> Any:
        """Options of the class `kind`, which may have more settings of its `own`."""
        given, levels, at = self.settings() | own, self.levels, self.level("at")
        grid = self.get("grid", (bool,))
        noise = None if levels.kind == "file" else levels.kind

        class Recorded(kind):  # type: ignore[valid-type, misc]
            @cached_property
            def levels(self) -> Levels:
                """The recorded ones, whatever this release would choose by default."""
                return levels

        given.update(noise=noise, grid=grid, at=levels[at] if at > 0 else None)
        try:
            return Recorded.of(**given, engine=None, jobs=jobs)
        except InputError as error:
            raise self.file.malformed(str(error).removesuffix(".")) from None

    def study(self, inputs: Inputs, options: Options) -> Study:
        """The question that the certificate answers, with boxes made from `inputs`."""
        labels, predicted = labels_and_predictions(inputs)
        inputs.model.check_agreement(inputs.points[:: 1 + len(labels) // ROWS_COMPARED])
        stated = self.levels.kind == "file"
        sheet = stated and "sheet" in self.record
        sizes = self.get("noise_sizes", (dict,) if stated and not sheet else _NOTHING)
        if sheet:
            plan = self._sheet_plan(inputs)
        else:
            plan = self._stated_plan(inputs, sizes) if stated else plan_as_given(inputs, options)
        if self.version < 3:
            plan = replace(plan, warnings=_blind_spots(inputs, plan, options))
        region = build_region(inputs, plan, self.levels, options.grid)
        check_probes(inputs, region, options.jobs)
        names = row_names(inputs.table, inputs.roles)
        return Study(options, inputs, labels, predicted, plan, region, *names)

    def _sheet_plan(self, inputs: Inputs) -> NoisePlan:
        errors = list(map(self._error, self.get("sheet", (list,))))
        most = self.get("max_events", (int,))
        known = all(error.feature in inputs.names for error in errors)
        if not (errors and known and most >= 1):
            raise self.file.malformed("'sheet' must state errors of the model's inputs")
        matched = [inputs.names.index(error.feature) for error in errors]
        if wrong := first_flaw(errors) or first_misfit(inputs, errors, matched):
            raise self.file.malformed(f"in 'sheet', {wrong[2].removesuffix('.')}")
        fixed = {j: "no noise is stated" for j in range(len(inputs.names)) if j not in matched}
        plan = NoisePlan.of(list(zip(matched, errors, strict=True)), fixed, most)
        if not plan.normal:
            return plan
        if not (coverage := float(self.get("coverage_factor", _NUMBER))) > 0:
            raise self.file.malformed("'coverage_factor' must be above 0")
        return replace(plan, coverage=coverage)

    def _error(self, own: Any) -> StatedError:
        """The inverse of `StatedError.record`."""
        texts = ("feature", "direction", "when", "shared", "event", "unit", "source", "note")
        minimum, maximum = self.limits(own)
        later: dict[str, Any] = {
            name: float(self.get(name, _NUMBER, own)) for name in _LATER_SIZES if name in own
        }
        if own.get("resolution") is not None:
            later["resolution"] = float(self.get("resolution", _NUMBER, own))
        return StatedError(
            percent=float(self.get("percent", _NUMBER, own)),
            amount=float(self.get("amount", _NUMBER, own)),
            minimum=minimum,
            maximum=maximum,
            **{name: self.get(name, (str,), own) for name in texts},
            **later,
        )

    def limits(self, own: Any) -> tuple[float, float]:
        """An input's physical limits. Null stands for none."""
        low, high = (self.get(end, _NUMBER + _NOTHING, own) for end in ("min", "max"))
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)

    def _stated_plan(self, inputs: Inputs, stated: Record) -> NoisePlan:
        sizes, fixed = {}, {}
        for j, name in enumerate(inputs.names):
            if name not in stated or inputs.model.columns[j].kind == "category":
                fixed[j] = "no noise is stated"
                continue
            own = self.get(name, (dict,), stated)
            size = sizes[j] = NoiseSize(
                self.get("size", _NUMBER, own),
                self.get("percent", (bool,), own),
                *self.limits(own),
            )
            if not (size.size > 0 and size.minimum <= size.maximum):
                raise self.file.malformed(f"the noise of {name!r} has no size, or crossed limits")
        if not sizes or len(sizes) < len(stated):
            raise self.file.malformed("'noise_sizes' must name numeric inputs of the model")
        return NoisePlan(sizes, fixed)

    def rows(self, study: Study) -> Iterator[tuple[Table, Floats]]:
        """Batches of `ROW` in the table's order, each with the points of its counterexamples.

        Rows may be missing, but none comes twice. A class is its position in the model's classes,
        or `_OTHER_CLASS`. Points that were not `made_for` the model are only a guess.
        """
        last, current = -1, self.made_for(study.model)
        batches = self._from_lines(study) if self.version == 1 else self._from_arrays(study)
        for rows, points in batches:
            numbers = rows["row"]
            ordered = numbers > np.append(last, numbers[:-1])
            if len(wrong := numbers[~ordered | (numbers >= len(study))]):
                raise self.file.malformed(f"row {wrong[0]} is out of order, or not in the table")
            last = numbers[-1]
            if not current:
                points = _encoded_again(study, numbers[rows["broken"] > 0], points)
            yield rows, points

    def _from_arrays(self, study: Study) -> Iterator[tuple[Table, Floats]]:
        names = self.get("classes", (list,))
        positions = np.array([_position(study, name) for name in names], np.int64)
        width = study.model.scorer.inputs
        if not self.made_for(study.model):
            width = self.file.point_width(len(study))
        for stored, points in self.file.rows(width):
            rows = stored.copy()
            for key, least in (("proven", -1), ("broken", 0)):
                if not ((least <= rows[key]) & (rows[key] <= self.levels.top)).all():
                    raise self.file.malformed(f"a row's {key!r} is not one of its levels")
            for key in ("label", "predicted"):
                if not ((rows[key] >= 0) & (rows[key] < len(names))).all():
                    raise self.file.malformed(f"a row's {key!r} is not one of its classes")
                rows[key] = positions[rows[key]]
            yield rows, points

    def _from_lines(self, study: Study) -> Iterator[tuple[Table, Floats]]:
        width, names = len(study.model.columns), 24 * max(map(len, study.model.classes))
        lines = self.file.lines(1_000 + 40 * study.model.scorer.inputs + names)
        while batch := list(islice(lines, max(1, CELLS_AT_ONCE // width))):
            rows, points = zip(*(self._line(study, line) for line in batch), strict=True)
            found = np.array(list(filter(None, points)), float)
            yield np.array(list(rows), ROW), found.reshape(-1, width)

    def _line(self, study: Study, line: Record) -> tuple[tuple[int, ...], list[float] | None]:
        """A row of format 1 as a `ROW`, and its point without the indicators."""
        row, width = self.get("row", (int,), line), len(study.model.columns)
        if not 0 <= row < len(study):
            raise self.file.malformed(f"row {row} is not in the table")
        claim = (
            row,
            _position(study, self.get("label", (str,), line)),
            self.level("tolerance", line),
        )
        if (found := self.get("counterexample", (dict, *_NOTHING), line)) is None:
            return (*claim, 0, 0), None
        point, level = self.get("point", (list,), found), self.level("level", found)
        numbers = all(type(x) is float or (type(x) is int and abs(x) < 1e300) for x in point)
        if level < 1 or len(point) < width or not numbers:
            raise self.file.malformed(
                f"row {row}'s counterexample needs a level, and {width} numbers"
            )
        predicted = _position(study, self.get("predicted", (str,), found))
        return (*claim, level, predicted), point[:width]


def _encoded_again(study: Study, rows: Ints, points: Floats) -> Floats:
    """`points` of `rows` in today's coordinates. Every reading starts with the columns' values."""
    cells, shared = study.inputs.cells[rows], min(points.shape[1], len(study.model.columns))
    cells[:, :shared] = np.where(np.isnan(cells[:, :shared]), np.nan, points[:, :shared])
    return study.model.encode(cells)


def _blind_spots(inputs: Inputs, plan: NoisePlan, options: Options) -> tuple[str, ...]:
    """Warnings of what a claim could leave out before format 3, unknown to its author."""
    named = bool(options.features) or options.levels.kind == "file"
    try:
        warnings = check_derived(inputs, plan.moving, named)
    except InputError as refusal:
        warnings = (f"This release would not certify this noise. {refusal}",)
    alone = {
        inputs.names[j]: None
        for j, error in plan.errors
        if error.switches and not error.shared and inputs.model.columns[j].kind != "category"
    }
    if len(alone) > 1:
        warnings += (
            f"In this certificate, {quoted(alone)} each switch alone. If any are the dummies of "
            "one category, a change of category may not be covered, so certify again.",
        )
    if inputs.scaler and inputs.model.scorer.family != "network":
        warnings += (
            "This certificate scales by (value - mean) / scale in float64. A MinMaxScaler, or a "
            "fitted scaler on float32, may put a value on the other side of a split. If you use "
            "either, certify again.",
        )
    if isinstance(rule := inputs.model.rule, ScoreAbove) and rule.assumed and rule.cut == 0:
        warnings += (
            "This certificate cuts the model's one score at 0, as a logit. If the model is a "
            "regressor, certify again with --threshold.",
        )
    return warnings


def _position(study: Study, name: object) -> int:
    classes = study.model.classes
    return classes.index(name) if name in classes else _OTHER_CLASS
