"""How `predict` reads a model and its patients. The check of its certificate reads them alike."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fannet.data.options import TableOptions
from fannet.data.reading import TableSource, read_table
from fannet.data.roles import find_positive
from fannet.data.scaler import Scaler, read_scaler
from fannet.data.table import Table
from fannet.data.text_files import clean_header
from fannet.errors import InputError
from fannet.importers.bands import with_bands
from fannet.importers.loading import load_model
from fannet.model.columns import Dtypes, narrow_dtypes
from fannet.model.decision import ScoreAbove
from fannet.model.model import Model
from fannet.predicting.options import PredictOptions
from fannet.predicting.risk import Risk
from fannet.predicting.unusual import Usual, usual_in_model
from fannet.study.agreement import (
    check_order,
    check_rows,
    check_spellings,
)
from fannet.study.inputs import (
    Inputs,
    as_called,
    check_scaler,
    inputs_of,
    match_table,
    model_as_asked,
    model_for,
    scaler_without_table,
)


@dataclass(frozen=True, eq=False)
class Reading:
    """The model as it runs on columns of certain types, and all that follows from that."""

    model: Model
    scaler: Scaler | None
    risk: Risk | None
    usual: dict[int, Usual]


class PatientReader:
    """Reads a model once, and then any table of patients as that model's inputs."""

    def __init__(self, model: Any, chosen: PredictOptions, sample: Any = None) -> None:
        self.options = chosen
        unnamed = replace(chosen, classes=None)  # The names may be those of bands.
        given = model_as_asked(model, unnamed, sample, banded=bool(chosen.bands))
        chosen.require_proofs("predict")
        if chosen.skip_incomplete:
            raise InputError("predict answers for every row, so it takes no --skip-incomplete.")
        self._band_is_answer = bool(chosen.bands) and _decides_nothing(given)
        if self._band_is_answer and given.original and chosen.positive is not None:
            raise InputError(f"{given.name}: is a regressor, so leave out --positive.")
        # With --positive, the names are those of the two classes that it chooses from.
        names_bands = self._band_is_answer and chosen.positive is None
        self._band_names = chosen.classes if names_bands else None
        self._given = given if names_bands else load_model(given, classes=chosen.classes)
        self.positive = _positive(self._given, chosen.positive)
        self._unlabelled = replace(chosen, no_label=True) if chosen.label is None else chosen
        self._scaler = (
            chosen.scaler if chosen.scaler is None else read_scaler(chosen.scaler, chosen.decimal)
        )
        self._readings: dict[Dtypes | None, Reading] = {}
        own = self._given.original
        self.model = self._reading(own.call.dtypes if own else None).model

    def _reading(self, dtypes: Dtypes | None) -> Reading:
        """For columns of these `narrow_dtypes`. Two threads may both make it, and get the same."""
        given, options = self._given, self.options
        if dtypes not in self._readings:
            scaler = self._scaler and scaler_without_table(self._scaler, given, options, dtypes)
            model = as_called(given, dtypes or Dtypes(), scaler)
            if options.bands and self._band_is_answer:
                sign = 1.0 if self.positive else -1.0
                model = with_bands(model, options.bands, self._band_names, sign=sign)
            risk = Risk.of(model, self.positive)
            _check_bands(model, risk, options.bands)
            reading = Reading(model, scaler, risk, usual_in_model(model))
            self._prepare(reading)
            self._readings[dtypes] = reading
        return self._readings[dtypes]

    def _prepare(self, reading: Reading) -> None:
        """What else a subclass does, once, before it uses a reading."""

    def read(self, table: Table) -> tuple[Reading, Inputs]:
        """Roles, noisy inputs and refusals all depend on the cells, so none is kept for later."""
        options = self.options
        roles, match = match_table(table, self.model, self._without_label(table))
        reading = self._reading(narrow_dtypes(Dtypes.of(table, match.columns)))
        if reading.scaler:
            check_scaler(reading.scaler, self.model, match)
        inputs = inputs_of(reading.model, table, roles, match, options.jobs, reading.scaler)
        if inputs.untouched:
            check_rows(inputs, options.jobs)
            inputs = replace(inputs, untouched={})
        else:  # Each answer is replayed in any case.
            check_spellings(inputs)
        check_order(inputs, None)
        return reading, inputs

    def _without_label(self, table: Table) -> PredictOptions:
        """Where inputs are found by name, no other column needs a role."""
        named = any(table.headers) and all(column.name for column in self.model.columns)
        return self._unlabelled if named or self.options.inputs else self.options


def model_with_table(model: Any, data: Any, table: Table, options: PredictOptions) -> Model:
    """The model for a `PatientReader` of one table. It holds the threshold, so give that none."""
    unnamed = replace(options, classes=None)  # The names may be those of bands.
    return model_for(model, data, table, unnamed, banded=bool(options.bands))


def table_of(data: "TableSource | Mapping[str, Any]", options: PredictOptions) -> Table:
    """A dictionary is one patient. Plain numbers, the usual case, are quicker without pandas."""
    if not isinstance(data, Mapping):
        return read_table(data, options)
    if not data or not all(isinstance(value, numbers.Real) for value in data.values()):
        import pandas as pd

        notation = TableOptions(decimal=options.decimal, censored=options.censored)
        table = read_table(pd.DataFrame([data]), notation)
        return replace(table, name="the patient", container=None)
    columns = tuple(np.array([value]) for value in data.values())
    return Table("the patient", tuple(map(clean_header, data)), columns, np.arange(1))


def _decides_nothing(model: Model) -> bool:
    """Whether it gives a raw score, with a threshold that nobody chose."""
    risk, rule = Risk.of(model), model.rule
    return bool(risk and not risk.probability and isinstance(rule, ScoreAbove) and rule.assumed)


def _positive(model: Model, name: str | None) -> int:
    if name is None:
        return 1
    if len(model.classes) != 2:
        raise InputError(f"{model.name}: has more than two classes, so leave out --positive.")
    return find_positive(name, model.classes)


def _check_bands(model: Model, risk: Risk | None, bands: tuple[float, ...] | None) -> None:
    if bands is None:
        return
    if risk is None:
        raise InputError(f"{model.name}: gives only a label, so --bands has no risk to divide.")
    if model.original:
        model.original.require_fine("of bands")
    if risk.probability and not 0 < bands[0] <= bands[-1] < 1:
        raise InputError("--bands takes risks between 0 and 1, such as 0.1,0.3 or 10%,30%.")
