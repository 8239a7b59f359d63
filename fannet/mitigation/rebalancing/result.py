"""A model before and after rebalancing."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.auditing.performance import Performance, Risks
from fannet.certifying.figures import Figures
from fannet.comparing.result import ModelComparison
from fannet.mitigation.rebalancing.candidates import Candidate, Score
from fannet.mitigation.rebalancing.guards import Obstacle, gain_interval
from fannet.mitigation.rebalancing.options import RebalanceOptions
from fannet.mitigation.rebalancing.sides import Sides, Standing
from fannet.reported import Reported, as_file
from fannet.study.study import Study

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """One model on the table. `figures` are the proofs for its `rows`."""

    study: Study
    sides: Sides
    rows: Ints
    figures: Figures

    @cached_property
    def standing(self) -> Standing:
        """From what is proven."""
        return self.sides.standing(self.curves[0])

    @cached_property
    def at_best(self) -> Standing:
        """If every open row holds up to its first known counterexample."""
        return self.sides.standing(self.curves[1])

    @cached_property
    def curves(self) -> Floats:
        """[2, sides, judged]: certified accuracy, as proven and at best."""
        ends = self.figures.proven, self.figures.possible
        return np.array([self.sides.curves(self.rows, levels) for levels in ends])

    @property
    def gap(self) -> tuple[float, float]:
        return self.gap_of(None)

    def gap_of(self, origin: int | None) -> tuple[float, float]:
        """The least and the most that a grouping's gap can be. They differ while rows are open."""
        (low, high), contests = self.curves, self.sides.contests_of(origin)
        least = [low[own].max(axis=0) - high[own].min(axis=0) for own in contests]
        most = [
            np.max([high[side] - low[own[own != side]].min(axis=0) for side in own], axis=0)
            for own in contests
        ]
        return float(np.max(least, axis=0).clip(0).mean()), float(np.max(most, axis=0).mean())

    @property
    def open_rows(self) -> int:
        return int((self.figures.proven < self.figures.possible).sum())

    @property
    def accuracy(self) -> float:
        return float(self.study.correct.mean())

    @property
    def recall(self) -> dict[str, float]:
        study = self.study
        shares = np.bincount(study.labels, study.correct) / np.bincount(study.labels)
        return dict(zip(study.model.classes, shares.tolist(), strict=True))

    @cached_property
    def performance(self) -> Performance:
        return Risks.of(self.study).performance()

    @property
    def brier(self) -> float | None:
        """None if the model gives no probabilities."""
        return self.performance.brier


class Choice(NamedTuple):
    """The `candidates`, which users count from 1, and the position of the `chosen` one, if any.

    baseline: the user's model, with the recall that it would have on unseen rows.
    obstacles: for each candidate, the first guard that it was found to fail.
    """

    baseline: Score
    candidates: list[Candidate]
    obstacles: list[Obstacle | None]
    chosen: int | None


@dataclass(frozen=True, eq=False, repr=False)
class RebalanceResult(Reported):
    """`model` is the new one; or, if no candidate was chosen, the old one unchanged.

    comparison: of the two on the test table, if one was given and the model changed.
    files: those that were read, which no output may replace.
    """

    report_module = "rebalancing"

    model: "onnx.ModelProto"
    options: RebalanceOptions
    choice: Choice
    before: Snapshot
    after: Snapshot
    files: list[Path]
    comparison: ModelComparison | None = None

    @property
    def chosen(self) -> Candidate | None:
        return None if self.choice.chosen is None else self.choice.candidates[self.choice.chosen]

    @property
    def improved(self) -> bool:
        """Whether `model` is a candidate that passed every guard. One that you `pick` need not."""
        return self.choice.chosen is not None and not self.choice.obstacles[self.choice.chosen]

    @cached_property
    def gain_interval(self) -> tuple[float, float] | None:
        """The 95% interval of what the chosen candidate gained towards the goal, when held out."""
        if self.chosen is None:
            return None
        scores = self.choice.baseline, self.chosen.held_out
        return gain_interval(*scores, self.options.goal, self.before.study.patients)

    def plot(self, path: str | Path) -> None:
        """Write a PNG of what each candidate gains, and what it costs."""
        self._as(as_file, Path(path).expanduser())

    @property
    def changed_rows(self) -> Ints:
        """The positions in `before.study` of the rows whose label changed."""
        return np.flatnonzero(self.before.study.predicted != self.after.study.predicted)

    @property
    def changed(self) -> list[dict[str, Any]]:
        """The rows whose label changed, each with its true `label`, `before` and `after`."""
        old, new = self.before.study, self.after.study
        classes = old.model.classes
        return [
            {
                "row": int(old.table.row_numbers[row]),
                **({} if old.ids is None else {"id": old.ids[row]}),
                "label": classes[old.labels[row]],
                "before": classes[old.predicted[row]],
                "after": classes[new.predicted[row]],
            }
            for row in self.changed_rows.tolist()
        ]

    def __repr__(self) -> str:
        weakest = f"{self.before.standing.weakest:.3f} -> {self.after.standing.weakest:.3f}"
        return f"RebalanceResult(improved={self.improved}, weakest {weakest})"
