"""A model before and after rebalancing."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.certifying.figures import Figures
from fannet.mitigation.rebalancing.choice import Choice
from fannet.mitigation.rebalancing.sides import Sides, Standing
from fannet.model.decision import squash
from fannet.reported import Reported
from fannet.study.study import Study

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """One model on the training table. `figures` are the proofs for its `rows`."""

    study: Study
    sides: Sides
    rows: Ints
    figures: Figures

    @cached_property
    def standing(self) -> Standing:
        """From what is proven."""
        return self.sides.standing(self.rows, self.figures.proven)

    @cached_property
    def at_best(self) -> Standing:
        """If every open row holds up to its first known counterexample."""
        return self.sides.standing(self.rows, self.figures.possible)

    @cached_property
    def curves(self) -> Floats:
        """[2, sides, judged]: certified accuracy, as proven and at best."""
        ends = self.figures.proven, self.figures.possible
        return np.array([self.sides.curves(self.rows, levels) for levels in ends])

    @property
    def gap(self) -> tuple[float, float]:
        """The least and the most that the gap can be. They differ only while rows are open."""
        low, high = self.curves
        least = [low[own].max(axis=0) - high[own].min(axis=0) for own in self.sides.contests]
        most = [
            np.max([high[side] - low[own[own != side]].min(axis=0) for side in own], axis=0)
            for own in self.sides.contests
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
    def probabilities(self) -> Floats | None:
        """The model's own, if it gives any."""
        return self.study.model.probabilities(self.study.inputs.points)

    @property
    def brier(self) -> float:
        """The mean squared error of the probabilities: summed over classes, halved for two."""
        shares, network = self.probabilities, self.study.model.scorer
        if shares is None:
            logits = network.evaluate(self.study.inputs.points) - network.decision_offset
            shares = squash("softmax", logits)
        errors = shares - np.eye(network.outputs)[self.study.labels]
        return float((errors**2).sum(axis=1).mean() / (2 if network.outputs == 2 else 1))


@dataclass(frozen=True, eq=False, repr=False)
class RebalanceResult(Reported):
    """`model` is the new one; or, unless `improved`, the old one with its weights unchanged."""

    report_module = "rebalancing"

    model: "onnx.ModelProto"
    recall_allowance: float
    choice: Choice
    before: Snapshot
    after: Snapshot

    @property
    def improved(self) -> bool:
        return self.choice.values is not None

    @property
    def changed(self) -> list[dict[str, Any]]:
        """The rows whose label changed, each with its true `label`, `before` and `after`."""
        old, new = self.before.study, self.after.study
        classes = old.model.classes
        return [
            {
                "row": row,
                **({} if old.ids is None else {"id": old.ids[row]}),
                "label": classes[old.labels[row]],
                "before": classes[old.predicted[row]],
                "after": classes[new.predicted[row]],
            }
            for row in np.flatnonzero(old.predicted != new.predicted).tolist()
        ]

    def __repr__(self) -> str:
        gaps = f"{self.before.standing.gap:.3f} -> {self.after.standing.gap:.3f}"
        return f"RebalanceResult(improved={self.improved}, gap {gaps})"
