"""`--scaler`: the scaling that a model expects, but does not hold."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fannet.arrays import Floats
from fannet.data.matching import Match, ModelInput
from fannet.data.names import NameIndex, as_argument, quoted
from fannet.data.options import TableOptions
from fannet.data.reading import read_table
from fannet.data.table import Table
from fannet.errors import InputError

_LAYOUTS = (("mean", "scale"), ("mean", "std"), ("min", "max"), ("minimum", "maximum"))


@dataclass(frozen=True, eq=False)
class Scaler:
    """The model is given `(value - mean) / scale`. A transformer may not name its `features`."""

    name: str
    features: tuple[str, ...] | None
    mean: Floats
    scale: Floats
    path: Path | None = None

    def apply(self, cells: Floats) -> Floats:
        return (cells - self.mean) / self.scale

    def record(self) -> dict[str, list[float]]:
        """Each feature's mean and scale, in a form that `read_scaler` takes again."""
        pairs = np.column_stack([self.mean, self.scale]).tolist()
        return dict(zip(self.features or (), pairs, strict=True))

    @property
    def digests(self) -> dict[str, str]:
        """The SHA-256 of the numbers, to stand beside those of the model's files."""
        numbers = json.dumps([self.mean.tolist(), self.scale.tolist()])
        return {"--scaler": hashlib.sha256(numbers.encode()).hexdigest()}

    def for_inputs(self, inputs: Sequence[ModelInput], match: Match) -> "Scaler":
        """With one entry for each of a model's inputs, in its order. Categories are left alone."""
        numeric = [j for j, wanted in enumerate(inputs) if wanted.kind != "category"]
        if self.features is None:
            if len(self.mean) != len(numeric):
                raise InputError(
                    f"{self.name}: scales {len(self.mean):,} features, but the model has "
                    f"{len(numeric):,} numeric inputs."
                )
            entries = dict(zip(numeric, range(len(numeric)), strict=True))
        else:
            entries = self._entries(self.features, inputs, match)
        mean, scale = np.zeros(len(inputs)), np.ones(len(inputs))
        mean[list(entries)] = self.mean[list(entries.values())]
        scale[list(entries)] = self.scale[list(entries.values())]
        for j in np.flatnonzero((mean != 0) | (scale != 1)).tolist():
            if inputs[j].kind != "real":
                raise InputError(
                    f"{self.name}: scales {match.names[j]!r}, which the model takes as a "
                    "category or a whole number."
                )
        return replace(self, features=match.names, mean=mean, scale=scale)

    def _entries(
        self, features: tuple[str, ...], inputs: Sequence[ModelInput], match: Match
    ) -> dict[int, int]:
        index, entries = NameIndex(features), {}
        for j, (wanted, name) in enumerate(zip(inputs, match.names, strict=True)):
            found = index.matches(name) or index.matches(wanted.name or "")
            if len(found) > 1:
                raise InputError(f"{self.name}: lists {name!r} more than once.")
            if found:
                entries[j] = found[0]
            elif wanted.kind == "real" and wanted.used:
                raise InputError(
                    f"{self.name}: has no row for the input {name!r}; it lists "
                    f"{quoted(features, 12)}. Give an input that is not scaled 0 and 1."
                )
        if spare := [name for k, name in enumerate(features) if k not in entries.values()]:
            raise InputError(f"{self.name}: lists {quoted(spare)}, which the model does not take.")
        if match.by == "position" and list(entries.values()) != sorted(entries.values()):
            raise InputError(
                f"{self.name}: has its features in another order than the table, and the model "
                "does not name its inputs. Say which order it was trained with, such as "
                f"--inputs {as_argument(features)}"
            )
        return entries


def read_scaler(given: Any, decimal: str | None = None) -> Scaler:
    """From a table, a fitted scikit-learn scaler, or each feature's mean and scale by its name."""
    if isinstance(given, Mapping):
        try:
            mean, scale = np.array(list(given.values()), np.float64).T
        except (TypeError, ValueError):
            raise InputError("--scaler: needs a mean and a scale for each feature.") from None
        scaler = Scaler("--scaler", tuple(map(str, given)), mean, scale)
    elif hasattr(given, "get_params"):
        scaler = _from_transformer(given)
    else:
        scaler = _from_table(read_table(given, TableOptions(decimal=decimal)))
    if not (np.isfinite([scaler.mean, scaler.scale]).all() and (scaler.scale > 0).all()):
        raise InputError(f"{scaler.name}: every mean must be a number, and every scale above 0.")
    return scaler


def _from_table(table: Table) -> Scaler:
    for layout in _LAYOUTS:
        found = [k for name in ("feature", *layout) if (k := table.lookup(name)) is not None]
        if len(found) == 3 and sum(map(bool, table.headers)) == 3:
            break
    else:
        raise InputError(
            f"{table.name}: a scaler has just the columns feature, mean and scale, or feature, "
            f"min and max. Its columns are {quoted(table.names, 12)}."
        )
    numbers = table.numbers(found[1:])
    if len(blank := np.argwhere(np.isnan(numbers))):
        raise table.fault(blank[0, 0], found[1 + blank[0, 1]], "the value is missing.")
    mean, scale = numbers.T
    cause = "must be above 0. scikit-learn gives a constant feature the scale 1."
    if layout[0] != "mean":
        scale, cause = scale - mean, "must be above the minimum."
    if (scale <= 0).any():
        raise table.fault(int((scale <= 0).argmax()), found[2], cause)
    return Scaler(table.name, tuple(table.texts(found[0]).tolist()), mean, scale, table.path)


def _from_transformer(fitted: Any) -> Scaler:
    name = type(fitted).__name__
    if not hasattr(fitted, "n_features_in_"):
        raise InputError(f"--scaler: the {name} is not fitted. Call fit first.")
    mean, scale = np.zeros(fitted.n_features_in_), np.ones(fitted.n_features_in_)
    kind = name if type(fitted).__module__.startswith("sklearn.") else None
    if kind == "StandardScaler":
        mean = fitted.mean_ if fitted.with_mean else mean
        scale = fitted.scale_ if fitted.with_std else scale
    elif kind == "RobustScaler":
        mean = fitted.center_ if fitted.with_centering else mean
        scale = fitted.scale_ if fitted.with_scaling else scale
    elif kind == "MinMaxScaler" and not fitted.clip:
        # The minimum must become exactly 0, as it does in `transform`, since trees split there.
        scale = 1 / fitted.scale_
        mean = fitted.data_min_ - fitted.feature_range[0] * scale
    elif kind == "MaxAbsScaler" and not getattr(fitted, "clip", False):
        scale = fitted.scale_
    else:
        raise InputError(
            f"--scaler: this {name} is more than a mean and a scale. Put it in a pipeline with "
            "the model, or use a StandardScaler, RobustScaler, MaxAbsScaler or MinMaxScaler "
            "that does not clip."
        )
    names = getattr(fitted, "feature_names_in_", None)
    features = None if names is None else tuple(map(str, names))
    return Scaler(name, features, np.array(mean, np.float64), np.array(scale, np.float64))
