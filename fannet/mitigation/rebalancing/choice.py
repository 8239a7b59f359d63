"""Choosing among the checkpoints of the tuning, on training rows that were held out of it.

The tuning runs once without each fold, so that every row judges each checkpoint unseen. It then
runs on all rows, and the best checkpoint that also passes on those is the repair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.mitigation.folds import deal_folds, thinned
from fannet.mitigation.rebalancing.sides import Sides, Standing
from fannet.mitigation.rebalancing.survey import find_breaks, flip_shares
from fannet.mitigation.rebalancing.tunable import Tunable
from fannet.mitigation.rebalancing.tuning import Plan, checkpoints
from fannet.study.study import Study

FOLDS = 4
ROWS_JUDGED = 2_000

_SPARE_ROWS = 2
_ROUNDING = 1e-9  # so that 2% of 50 rows is one row, however it rounds


class Score(NamedTuple):
    """How a network does on some rows, as far as searching and sampling can tell.

    right [classes]: how many of each class's rows it gets right without noise.
    """

    standing: Standing
    bias: float
    right: Ints

    @property
    def cost(self) -> float:
        """What a repair lowers: both kinds of inequality, and the weakest side's shortfall."""
        return self.standing.gap + self.bias + 1 - self.standing.weakest


class _Look(NamedTuple):
    """`correct` is for all the rows that were looked at; the others for the judged among them."""

    correct: Flags
    levels: Ints
    shares: Floats


@dataclass(frozen=True, eq=False)
class Choice:
    """values: the chosen weights; None if no checkpoint passed, and then `obstacle` says why.
    held_out: the score of the user's model, and then of each checkpoint on held-out rows.
    checkpoint: the chosen one's position in that list.
    """

    values: Floats | None
    checkpoint: int
    held_out: list[Score]
    obstacle: str | None = None


def judged_rows(study: Study, sides: Sides) -> Ints:
    """The rows whose robustness is measured: all, or on a large table some of each side."""
    return thinned(sides.codes, max(ROWS_JUDGED, 20 * len(sides)), study.options.seed)


def choose(
    tunable: Tunable,
    study: Study,
    sides: Sides,
    plan: Plan,
    progress: Callable[[int, int], None] | None = None,
) -> Choice:
    judge, everyone = _Judge(tunable, study, sides, plan.allowance), np.arange(len(study))
    folds, done = deal_folds(sides.codes, study.patients, FOLDS, study.options.seed), 0
    parts = [np.flatnonzero(folds == k) for k in np.unique(folds)]
    looks: list[list[_Look]] = [[] for _ in range(plan.rounds)]
    for held in parts:
        tuned = checkpoints(tunable, study, sides, np.setdiff1d(everyone, held), plan)
        for own, values in zip(looks, tuned, strict=True):
            own.append(judge.look(values, held))
            if progress:
                progress(done := done + 1, (len(parts) + 1) * plan.rounds)
    scores = [judge.original, *(judge.score(own, parts) for own in looks)]

    obstacles, final = [], [tunable.initial, *checkpoints(tunable, study, sides, everyone, plan)]
    for checkpoint in sorted(range(1, len(scores)), key=lambda k: scores[k].cost):
        obstacle = judge.obstacle(scores[checkpoint], held_out=True)
        if obstacle is None:
            score = judge.score([judge.look(final[checkpoint], everyone)], [everyone])
            obstacle = judge.obstacle(score, held_out=False)
        if obstacle is None:
            return Choice(final[checkpoint], checkpoint, scores)
        obstacles.append(obstacle)
    return Choice(None, 0, scores, obstacles[0])


class _Judge:
    def __init__(self, tunable: Tunable, study: Study, sides: Sides, allowance: float) -> None:
        self.tunable, self.study, self.sides = tunable, study, sides
        self.judged = np.isin(np.arange(len(study)), judged_rows(study, sides))
        self.may_lose = allowance * np.bincount(study.labels)
        everyone = np.arange(len(study))
        self.original = self.score([self.look(tunable.initial, everyone)], [everyone])

    def look(self, values: Floats, rows: Ints) -> _Look:
        study, quick, judged = (
            self.study,
            self.tunable.differentiable(values),
            rows[self.judged[rows]],
        )
        return _Look(
            quick.evaluate(study.region.centre[rows]).argmax(axis=1) == study.labels[rows],
            find_breaks(self.tunable.network(values), study, judged).levels,
            flip_shares(quick, study, judged, self.sides.judged),
        )

    def score(self, looks: list[_Look], parts: list[Ints]) -> Score:
        """Pool what was seen on each of `parts`."""
        rows, labels = np.concatenate(parts), self.study.labels
        correct, levels, shares = map(np.concatenate, zip(*looks, strict=True))
        judged = rows[self.judged[rows]]
        return Score(
            self.sides.standing(judged, levels),
            self.sides.bias(judged[levels >= 0], shares[levels >= 0]),
            np.bincount(labels[rows[correct]], minlength=len(self.may_lose)),
        )

    def obstacle(self, score: Score, *, held_out: bool) -> str | None:
        """Why a network with this score is no repair, if it is none.

        The user's model was trained on the held-out rows too, which favours it there. So those
        only veto a checkpoint that is worse by more than a row or two.
        """
        before, after = self.original.standing, score.standing
        may_lose = np.ceil(self.may_lose - _ROUNDING) + _SPARE_ROWS if held_out else self.may_lose
        slack = held_out / self.sides.sizes[self.sides.counted].min()
        where = "on held-out rows" if held_out else "on the training rows"
        if fall := lost_recall(self.study, self.original.right - score.right, may_lose):
            return f"{fall} {where}"
        if after.weakest < before.weakest - slack:
            return f"lowers the weakest side's certified accuracy {where}"
        if before.mean - after.mean > after.weakest - before.weakest + 2 * slack:
            return f"levels down {where}: the average side loses more than the weakest gains"
        if after.gap > before.gap and not held_out:
            return f"widens the gap {where}, by about {100 * (after.gap - before.gap):.1f} points"
        if score.cost >= self.original.cost + 2 * slack:
            return f"is neither more equal nor more robust {where}"
        return None


def lost_recall(study: Study, lost: Floats | Ints, may_lose: np.ndarray) -> str | None:
    """In words, the first class that has `lost` more right rows than it `may_lose`."""
    excessive = np.flatnonzero(lost > may_lose + _ROUNDING)
    if not len(excessive):
        return None
    label = excessive[0]
    fall = 100 * lost[label] / np.sum(study.labels == label)
    return f"lowers the recall of {study.model.classes[label]!r} by {fall:.1f} points"
