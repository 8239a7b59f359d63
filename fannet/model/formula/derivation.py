"""A model behind `--derive`. A replay computes its inputs, and then calls it as ever."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fannet.arrays import Flags, Floats, Ints
from fannet.errors import InputError
from fannet.model.columns import Dtypes, OwnCells
from fannet.model.decision import Readout
from fannet.model.formula.evaluation import Columns, evaluate
from fannet.model.formula.syntax import Formula
from fannet.model.model import Mismatch, Model, Shown
from fannet.model.runtime import Runtime


@dataclass(frozen=True, eq=False)
class Derivation:
    """From the measured columns to the inputs of the user's `model`.

    names: those of the inputs, or empty ones if they go by position.
    lines: for each input that is computed, the name of its line.
    passed: for each other one, the measured column that it is.
    measured: the position of each column that the formula reads.
    vocabulary: as a `Runtime` has it, for the measured columns.
    indices: for each passed category, the model's index for each measured one, and last -1.
    """

    formula: Formula
    model: Model
    names: tuple[str, ...]
    lines: dict[int, str]
    passed: dict[int, int]
    measured: dict[str, int]
    vocabulary: dict[int, NDArray[Any]]
    indices: dict[int, Floats]

    def columns(self, cells: Floats) -> Columns:
        """Those that the formula reads, with each category as its own value."""
        return {
            name: _looked_up(self.vocabulary[j], cells[:, j])
            if j in self.vocabulary
            else cells[:, j]
            for name, j in self.measured.items()
        }

    def computed(self, cells: Floats) -> dict[str, Floats]:
        """The value [rows] of each line, which is NaN where it is undefined."""
        return evaluate(self.formula, self.columns(cells))

    def undefined(self, cells: Floats) -> Flags:
        computed = self.computed(cells)
        return np.asarray(np.isnan([computed[name] for name in self.lines.values()]).any(axis=0))

    def inputs(self, cells: Floats) -> Floats:
        """The model's cells. An undefined one is 0, and the answer there counts for nothing."""
        computed, found = self.computed(cells), np.empty((len(cells), len(self.model.columns)))
        for k, name in self.lines.items():
            found[:, k] = np.nan_to_num(computed[name])
        for k, j in self.passed.items():
            own = cells[:, j]
            found[:, k] = _looked_up(self.indices[k], own) if k in self.indices else own
        return found

    def dtypes(self, measured: Dtypes) -> Dtypes:
        """Those of the model's inputs. A computed one is float64."""
        if not measured.columns:
            return measured
        passed = self.by_input(dict(enumerate(measured.columns)))
        columns = (passed.get(k, np.dtype(float)) for k in range(len(self.names)))
        widened = frozenset(k for k, j in self.passed.items() if j in measured.widened)
        wrapped = tuple(self.by_input(dict(measured.wrapped)).items())
        return measured._replace(columns=tuple(columns), widened=widened, wrapped=wrapped)

    def by_input(self, by_column: Mapping[int, Any]) -> dict[int, Any]:
        return {k: by_column[j] for k, j in self.passed.items() if j in by_column}

    def by_column(self, by_input: Mapping[int, Any]) -> dict[int, Any]:
        return {j: by_input[k] for k, j in self.passed.items() if k in by_input}


def _looked_up(table: NDArray[Any], indices: Floats) -> NDArray[Any]:
    """A blank stays one."""
    blank = np.isnan(indices)
    found = table[np.where(blank, -1, indices).astype(np.int64)]
    return np.where(blank, "" if table.dtype == object else np.nan, found)


@dataclass(frozen=True, eq=False)
class DerivedRuntime(Runtime):
    """`onnx_bytes` holds the lines and the model together. That graph is only read."""

    derivation: Derivation

    def run(
        self, outputs: list[str], cells: Floats, own: OwnCells | None = None
    ) -> list[NDArray[Any]]:
        steps = self.derivation
        return steps.model.runtime.run(outputs, steps.inputs(cells), steps.by_input(own or {}))


@dataclass(frozen=True, eq=False, kw_only=True)
class DerivedModel(Model):
    """Its columns are the measured ones. Where a line is undefined, it gives no class."""

    derivation: Derivation

    def compare_probes(self, points: Floats) -> Mismatch | None:
        defined = ~self.derivation.undefined(self.decode(points))
        if not defined.any():
            raise InputError(f"{self.derivation.formula.name}: gives no number at these inputs.")
        found = super().compare_probes(points[defined])
        return found and found._replace(row=int(np.flatnonzero(defined)[found.row]))

    def _replay(self, points: Floats, readouts: list[Readout], own: OwnCells) -> tuple[Ints, Shown]:
        labels, shown = super()._replay(points, readouts, own)
        return np.where(self.derivation.undefined(self.decode(points)), -1, labels), shown


def derivation_of(model: Any) -> Derivation | None:
    return model.derivation if isinstance(model, DerivedModel) else None
