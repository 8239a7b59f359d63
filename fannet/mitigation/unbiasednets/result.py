"""The diversified table, and the account of how it was made."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fannet.arrays import Flags
from fannet.data.marks import MARK, Marks
from fannet.data.writing import write_table
from fannet.errors import InputError
from fannet.mitigation.unbiasednets.account import Account
from fannet.mitigation.unbiasednets.alleviation import Diversified
from fannet.mitigation.unbiasednets.detection import Detection
from fannet.mitigation.unbiasednets.options import DiversifyOptions
from fannet.reported import Reported
from fannet.study.inputs import Inputs

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class DiversifyResult(Reported):
    """inputs: the training table. marks: those of its rows that were synthetic already.
    files: those that were read, which the output may not replace.
    """

    report_module = "diversifying"

    options: DiversifyOptions
    inputs: Inputs
    marks: Marks
    detection: Detection
    rows: Diversified
    files: tuple[Path, ...]

    @property
    def accounts(self) -> list[Account]:
        return self.rows.accounts

    @property
    def validated(self) -> bool:
        """False if the validation of any class failed."""
        return all(account.validation.passed is not False for account in self.accounts)

    @property
    def synthetic(self) -> Flags:
        """Which rows of the new table are synthetic."""
        return np.concatenate(
            [self.marks.rows[self.rows.kept], np.ones(len(self.rows.labels), bool)]
        )

    def to_frame(self) -> "pd.DataFrame":
        """The column `synthetic`, then the table's own. The new rows come last."""
        import pandas as pd

        columns, names = self._columns(), self.inputs.table.names
        frame = pd.DataFrame(dict(enumerate([self.synthetic.astype(np.int64), *columns.values()])))
        return frame.set_axis([MARK, *(names[k] for k in columns)], axis="columns")

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the table as CSV, or as the TSV, xlsx or Parquet that the suffix asks for."""
        table, columns = self.inputs.table, self._columns()
        names = table.headers if any(table.headers) else table.names
        rows = zip(self.synthetic.astype(int).tolist(), *columns.values(), strict=True)
        write_table(Path(path).expanduser(), [MARK, *(names[k] for k in columns)], rows, self.files)

    def _columns(self) -> dict[int, list[Any]]:
        """Each column's cells. In a new row, one that the model does not read is blank."""
        table, rows, match = self.inputs.table, self.rows, self.inputs.match
        drawn = {match.columns[j]: j for j in np.flatnonzero(rows.drawn)}
        found = {}
        for k in range(len(table.columns)):
            if k == self.marks.column:
                continue
            own = _numbers(self.inputs.cells[:, drawn[k]]) if k in drawn else self._as_read(k)
            if k in drawn:
                new = _numbers(rows.cells[:, drawn[k]])
            elif k == self.inputs.roles.label or k in match.columns:
                new = [own[donor] for donor in rows.donors]
            else:
                new = [None] * len(rows.donors)
            found[k] = [*map(own.__getitem__, rows.kept.tolist()), *new]
        return found

    def _as_read(self, column: int) -> list[Any]:
        """Numbers where nothing is lost by that, as the 0 of `007` would be; and else text."""
        table = self.inputs.table
        if table.columns[column].dtype.kind != "T":
            return table.columns[column].tolist()
        texts = table.texts(column).tolist()
        if column in self.inputs.match.columns or column == self.inputs.roles.label:
            try:
                numbers = _numbers(table.numbers([column])[:, 0])
                if all(str(n) == text for n, text in zip(numbers, texts, strict=True) if text):
                    return numbers
            except InputError:
                pass
        return [text or None for text in texts]

    def __repr__(self) -> str:
        return (
            f"DiversifyResult(kept={len(self.rows.kept)}, added={len(self.rows.labels)}, "
            f"validated={self.validated})"
        )


def _numbers(values: Any) -> list[float | None]:
    """Whole numbers with no point, and None for a missing cell."""

    def cell(value: float) -> float | None:
        if math.isnan(value):
            return None
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    return list(map(cell, values.tolist()))
