"""Lowers the dual bound by subgradient steps, and reads from them where to split."""

import numpy as np

from fannet.arrays import Ints
from fannet.compiled import inner
from fannet.engines.trees.trusted.dual import Dual, bound
from fannet.engines.trees.trusted.layout import Table
from fannet.engines.trees.trusted.pruning import right_of
from fannet.model.forest.forest import LEAF

MOTION = np.dtype([(name, "f8") for name in ("left", "right", "above")])
"""For a group: the direction in which its multipliers fall, and how often lately the best point
was above its cut."""

_MOMENTUM = 0.65
_MEMORY = 0.08  # the weight of the latest point in `above`
_OVERSHOOT = 0.04  # how far under the bar the steps aim, as a share of the excess
_ROUND, _PATIENCE = 5, 3  # go on if 3 more rounds of 5 steps, like the last one, would be enough
_DIVERGED = 4  # multipliers that leave this many times the excess are not handed on
_MOST_STEPS = 300
_MOST_WORK = 2**23  # splits visited in one descent, so that a time limit is soon noticed


@inner
def _follow_paths(nodes: Table, dual: Dual, motion: Table) -> None:
    """Each tree's best path pays for its sides, which is its part of the subgradient."""
    root = 0
    while root < len(nodes):
        at = root
        while nodes[at].feature != LEAF:
            group, right = dual.group_of[at], right_of(nodes, at)
            if dual.value[at + 1] - dual.multipliers[group, 0] >= dual.value[at]:
                motion[group].left -= 1
                at += 1
            else:
                motion[group].right -= 1
                at = right
        root += nodes[root].size


@inner
def descend(
    nodes: Table, dual: Dual, splits: int, groups: int, bar: float, excess: float, motion: Table,
    cells: Ints,
) -> int:  # fmt: skip
    """Seek multipliers whose bound is under `bar`, by Polyak's steps with momentum.

    With no multipliers the bound is `excess` above it. The descent gives up once the bound falls
    too slowly to get there. Returns the steps taken.
    """
    multipliers = dual.multipliers
    for group in range(groups):
        motion[group].left = motion[group].right = 0.0
        motion[group].above = 0.5

    steps, lowest, before = 0, np.inf, np.inf
    while True:
        gap = bound(nodes, dual, splits, groups, cells) - bar
        lowest = min(lowest, gap)
        if gap < 0 or steps * splits > _MOST_WORK:
            break
        if steps % _ROUND == 0:
            if not (before - lowest) * _PATIENCE > lowest or steps >= _MOST_STEPS:
                break
            before = lowest
        steps += 1

        _follow_paths(nodes, dual, motion)
        length = 0.0
        for group in range(groups):
            own, moving = dual.groups[group], motion[group]
            above = 1.0 if cells[own.feature] >= own.cut else 0.0
            moving.above += (above - moving.above) * _MEMORY
            left, right = moving.left + (1 - above), moving.right + above
            moving.left = left = min(left, 0.0) if multipliers[group, 0] == 0 else left
            moving.right = right = min(right, 0.0) if multipliers[group, 1] == 0 else right
            length += left * left + right * right
        if length == 0:
            break
        step = (gap + _OVERSHOOT * excess) / length
        for group in range(groups):
            moving = motion[group]
            multipliers[group, 0] = max(multipliers[group, 0] - step * moving.left, 0.0)
            multipliers[group, 1] = max(multipliers[group, 1] - step * moving.right, 0.0)
            moving.left *= _MOMENTUM
            moving.right *= _MOMENTUM

    useful = gap < _DIVERGED * excess
    for place in range(splits):
        split = dual.splits[place]
        nodes[split.node].on_left = multipliers[split.group, 0] if useful else 0.0
        nodes[split.node].on_right = multipliers[split.group, 1] if useful else 0.0
    return steps


@inner
def _doubt(dual: Dual, motion: Table, group: int) -> float:
    """How much a group is torn between its sides, by how much the trees care."""
    above = motion[group].above
    return above * (1 - above) * (dual.multipliers[group, 0] + dual.multipliers[group, 1] + 1e-12)


@inner
def choose_split(dual: Dual, groups: int, motion: Table) -> int:
    """The group at the middle of the doubt, on the input that has the most of it."""
    start, chosen, most = 0, 0, -1.0
    while start < groups:
        doubt = 0.0
        for group in range(start, dual.groups[start].end):
            doubt += _doubt(dual, motion, group)
        if doubt > most:
            chosen, most = start, doubt
        start = dual.groups[start].end

    passed = _doubt(dual, motion, chosen)
    while passed < most / 2 and chosen + 1 < dual.groups[chosen].end:
        chosen += 1
        passed += _doubt(dual, motion, chosen)
    return chosen
