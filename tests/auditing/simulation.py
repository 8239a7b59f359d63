"""Simulated tables, to see how often the verdict says that someone breaks sooner.

`python -m tests.auditing.simulation` prints the error rates in docs/reproduction.md.
"""

from typing import NamedTuple

import numpy as np

from fannet.auditing.gaps import ALPHA, measure_gaps
from fannet.auditing.grouping import Grouping
from fannet.auditing.result import Question, State, judge
from fannet.certifying.outcomes import Figures

RUNGS = 40
MEDIANS = np.array([22, 12])  # the two classes' median tolerances, which differ in every case


class Case(NamedTuple):
    """The second group loses up to `gap` more to noise than the others, within `classes`.

    patients: each group's patients whom the model gets right. `accuracies` adds wrong ones.
    prevalences: None to compare the groups as the classes of a table, with no strata.
    """

    patients: tuple[int, ...]
    prevalences: tuple[float, ...] | None
    gap: float = 0.0
    classes: tuple[int, ...] = (0, 1)
    visits: int = 1
    at: int | None = None
    accuracies: tuple[float, ...] = (0.95, 0.6, 0.8, 0.7, 0.9)


NO_GAP = {
    "100 and 100, in accuracy only": Case((100, 100), (0.5, 0.5)),
    "100 and 100, in prevalence only": Case((100, 100), (0.3, 0.7), accuracies=(0.9, 0.9)),
    "100 and 100": Case((100, 100), (0.3, 0.7)),
    "100 and 100, at one level": Case((100, 100), (0.3, 0.7), at=12),
    "30 and 30": Case((30, 30), (0.4, 0.6)),
    "300 and 20": Case((300, 20), (0.2, 0.7)),
    "200, 60, 20, 6 and 2": Case((200, 60, 20, 6, 2), (0.1, 0.3, 0.5, 0.7, 0.9)),
    "20,000, 5,000 and 24": Case((20_000, 5_000, 24), (0.2, 0.6, 0.5)),
    "60 and 30 patients, up to 8 rows each": Case((60, 30), (0.3, 0.7), visits=8),
    "Two classes of 300 and 30, in accuracy only": Case((300, 30), None),
}
GAP = {
    "Two classes, 100 each": Case((100, 100), None, 0.3),
    "100 a group, prevalence 50% in both": Case((100, 100), (0.5, 0.5), 0.3),
    "100 a group, prevalence 30% and 70%": Case((100, 100), (0.3, 0.7), 0.3),
    "In one class, 100 a group in it": Case((200, 200), (0.5, 0.5), 0.3, (1,)),
    "In one class, 50 a group in it": Case((100, 100), (0.5, 0.5), 0.3, (1,)),
}


def uniform(first, last):
    """The chance of each tolerance from 0 to `RUNGS`."""
    chances = np.zeros(RUNGS + 1)
    chances[first : last + 1] = 1
    return chances / chances.sum()


CURVES = {
    "300 and 30 rows that fall alike": ((300, uniform(0, 39)), (30, uniform(0, 39))),
    "300 that all hold, 30 that fall": ((300, uniform(40, 40)), (30, uniform(0, 39))),
    "300 of which 90% hold, 30 that fall": (
        (300, 0.9 * uniform(40, 40) + 0.1 * uniform(0, 39)),
        (30, uniform(0, 39)),
    ),
    "72 that all hold, 42 that fall": ((72, uniform(40, 40)), (42, uniform(0, 39))),
}


def simulate(case, random):
    """One table's certified accuracy. A planted gap peaks at 65% against 35%: the least plain."""
    right = np.array(case.patients)
    sizes = np.round(right / case.accuracies[: len(right)]).astype(np.int64)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    correct = np.concatenate([np.arange(size) < k for size, k in zip(sizes, right, strict=True)])
    prevalences = np.array(case.prevalences or [0.0] * len(sizes))
    labels = (random.random(len(groups)) < prevalences[groups]).astype(np.int64)
    rank = random.random(len(groups))
    lowered = np.interp(rank, [0, 0.5 + case.gap / 2, 1], [0, 0.5 - case.gap / 2, 1])
    rank = np.where((groups == 1) & np.isin(labels, case.classes), lowered, rank)
    patients = np.repeat(np.arange(len(groups)), random.integers(1, case.visits + 1, len(groups)))
    tolerance = (2 * rank * MEDIANS[labels])[patients]
    tolerance += random.normal(0, 1, len(patients)) * (case.visits > 1)
    levels = np.where(correct[patients], np.clip(tolerance, 0, RUNGS).astype(np.int64), -1)
    return measure_gaps(
        Figures(levels, levels, RUNGS),
        Grouping("site", tuple("ABCDE"[: len(sizes)]), groups[patients]),
        within=case.prevalences and Grouping("class", ("well", "ill"), labels[patients]),
        patients=patients,
        at=case.at,
    )


def found_rate(case, runs, seed=0):
    """How often someone is said to break sooner. With a planted gap, it must be the right one."""
    random, found = np.random.default_rng(seed), 0
    for _ in range(runs):
        loss, _ = judge([simulate(case, random)], list(Question))
        found += loss.state is State.BIASED and (not case.gap or loss.quoted.weaker == 1)
    return found / runs


AT_RANDOM = {
    "214 patients, 2 groupings of 2": (214, (2, 2), 12, 1000),
    "214 patients, 4 hospitals, every level": (214, (4,), None, 400),
    "1,000 patients, groupings of 2, 3 and 6": (1_000, (2, 3, 6), 12, 300),
    "6,000 patients, 2 groupings of 2": (6_000, (2, 2), 12, 2000),
}


def lead_rate(patients, groupings, at, runs, seed=0):
    """How often the first screen names a group, when the groups are filled in at random."""
    random, named = np.random.default_rng(seed), 0
    for _ in range(runs):
        labels = (random.random(patients) < 0.4).astype(np.int64)
        levels = np.minimum(2 * random.random(patients) * MEDIANS[labels], RUNGS).astype(np.int64)
        if at:  # the other levels do not count, and are slow to shuffle
            levels = (levels >= at).astype(np.int64)
        levels[random.random(patients) < 0.15 + 0.2 * labels] = -1
        family = [
            measure_gaps(
                Figures(levels, levels, 1 if at else RUNGS),
                Grouping("site", tuple("ABCDEF"[:count]), random.integers(0, count, patients)),
                within=Grouping("class", ("well", "ill"), labels),
                alpha=ALPHA / len(groupings),
            )
            for count in groupings
        ]
        named += any(own.state is State.BIASED for own in judge(family, list(Question)))
    return named / runs


def coverage(curves, runs, seed=0):
    """How often the intervals hold the true gap at every level at once."""
    random, covered = np.random.default_rng(seed), 0
    groups = Grouping("class", ("a", "b"), np.repeat([0, 1], [size for size, _ in curves]))
    first, second = (np.cumsum(chances[::-1])[::-1] for _, chances in curves)
    true = np.abs(first - second)[1:]
    for _ in range(runs):
        levels = np.concatenate([random.choice(RUNGS + 1, size, p=p) for size, p in curves])
        comparison = measure_gaps(Figures(levels, levels, RUNGS), groups)
        low, high = np.array([comparison.gap(level).interval for level in comparison.judged]).T
        covered += ((low <= true + 1e-9) & (true - 1e-9 <= high)).all()
    return covered / runs


if __name__ == "__main__":
    for cases, runs in [(NO_GAP, 200), (GAP, 300)]:
        for name, case in cases.items():
            print(f"| {name} | {found_rate(case, runs):.1%} |", flush=True)
    for name, curves in CURVES.items():
        print(f"| {name} | {coverage(curves, 200):.1%} |", flush=True)
    for name, table in AT_RANDOM.items():
        print(f"| {name} | {lead_rate(*table):.1%} |", flush=True)
