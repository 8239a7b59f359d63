"""What an experiment found, and the files that it is written to."""

import json
import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fannet
from fannet.data.writing import write_table
from fannet.experiments.settings import Settings
from fannet.files import write_file
from fannet.report.document import Block, Grid, Text, to_html
from fannet.report.plots import Drawing, as_png

FORMAT = 1
_LIBRARIES = ("numpy", "scipy", "numba", "onnxruntime", "scikit-learn", "imbalanced-learn", "cvxpy")
_VERDICTS = {True: "Holds", False: "Does not hold", None: "Not settled"}


class Table(NamedTuple):
    """Shown under `title`, and written as `name`.csv."""

    name: str
    title: str
    grid: Grid


class Claim(NamedTuple):
    """A statement that the run puts to the test. `holds` is None if the run cannot tell."""

    statement: str
    holds: bool | None
    evidence: str
    protocol: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """notes: the method and its limits, a sentence or two each.
    plots: what to draw on an empty matplotlib figure, by the name of its PNG file.
    figures: every number behind the tables. In JSON, one that is not finite becomes null.
    inputs: the files that were read, which no output may replace.
    """

    name: str
    title: str
    settings: Settings
    seeds: Sequence[int]
    tables: Sequence[Table]
    claims: Sequence[Claim] = ()
    notes: Sequence[str] = ()
    plots: Mapping[str, Drawing] = field(default_factory=dict)
    figures: Mapping[str, Any] = field(default_factory=dict)
    inputs: Sequence[Path] = ()

    def summary(self) -> list[Block]:
        blocks: list[Block] = [Text(self.title, "title")]
        for table in self.tables:
            blocks += [Text(table.title, "heading"), table.grid]
        for protocol in dict.fromkeys(claim.protocol for claim in self.claims):
            blocks.append(Text(f"Claims, {protocol} protocol" if protocol else "Claims", "heading"))
            blocks += [
                Text(f"{_VERDICTS[claim.holds]}: {claim.statement} {claim.evidence}", "item")
                for claim in self.claims
                if claim.protocol == protocol
            ]
        if self.notes:
            blocks += [Text("Method", "heading"), *(Text(note, "item") for note in self.notes)]
        return blocks

    def to_dict(self) -> dict[str, Any]:
        """The same for the same seed, whatever the number of jobs."""
        versions = {"fannet": fannet.__version__, "python": platform.python_version()}
        record = {
            "format": FORMAT,
            "experiment": self.name,
            "title": self.title,
            "seed": self.settings.seed,
            "seeds": self.seeds,
            "exact": self.settings.exact,
            "versions": versions | {name: version(name) for name in _LIBRARIES},
            "tables": {
                name: {"title": title, "headers": grid.headers, "rows": grid.rows}
                for name, title, grid in self.tables
            },
            "claims": [claim._asdict() for claim in self.claims],
            "notes": self.notes,
            "figures": self.figures,
        }
        return _plain(record)

    def write(self, folder: Path) -> list[Path]:
        """Write the JSON, a CSV for each table and a PNG for each plot, and return their paths."""
        paths = [folder / f"{self.name}.json"]
        write_file(paths[0], json.dumps(self.to_dict(), indent=1) + "\n", self.inputs, public=True)
        for name, _, grid in self.tables:
            paths.append(folder / f"{name}.csv")
            write_table(paths[-1], grid.headers, grid.rows, self.inputs, public=True)
        for name, drawing in self.plots.items():
            paths.append(folder / f"{name}.png")
            write_file(paths[-1], as_png(drawing), self.inputs, public=True)
        return paths

    def _repr_html_(self) -> str:
        return to_html(self.summary())


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
