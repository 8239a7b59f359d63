"""Collecting counterexamples: uniformly among each level's flips, or by one gradient step."""

from typing import Any, NamedTuple

import numpy as np

from fannet.arrays import Ints
from fannet.counting.grid import Grid
from fannet.counting.kernels.drawing import UNIFORM, WALKED, Haul, draw_levels
from fannet.counting.kernels.forms import new_forms
from fannet.counting.kernels.points import Vectors
from fannet.counting.kernels.walking import SWEEPS, walk_levels
from fannet.counting.parts import parts_of, run_parts
from fannet.counting.sampled import rivals_of

_PURPOSE = 2
MOST_WANTED = 100  # counterexamples for each row and level
_WANTED = (16, MOST_WANTED)  # a large table gets fewer
_NARROW = 8  # moving features up to which a cover is refined
_SELDOM_WALKED = 6
_COVER = 4096
_NARROW_EFFORT = 2**16
_WORK = 8e9
_ENTRIES = 3e7  # in all the vectors
_LEAST_ROWS = 8


class Pool(NamedTuple):
    """Counterexamples. Arrays are [count], and `vectors` is [count, features].

    rows, levels, rivals: where each was found, and the class that it gives.
    complete: whether no random choice went into them.
    uniform: whether every random choice was exactly uniform.
    wanted: the most for one row and level.
    sources: how many rows were searched, and of how many. Those are a random choice if fewer.
    """

    vectors: Vectors
    rows: Ints
    levels: Ints
    rivals: Ints
    complete: bool
    uniform: bool
    wanted: int
    sources: tuple[int, int]


def draw_pool(grid: Grid, rows: Ints, lowest: Ints, witnesses: Vectors) -> Pool:
    """Distinct flips at each level from `lowest` on. `lowest` and `witnesses` are by table row."""
    top, features = grid.region.top, len(grid.noisy)
    levels, moving = top + 1 - lowest[rows], grid.moving[rows].sum(axis=1)
    evaluations = levels * np.where(moving > _NARROW, SWEEPS * moving, 4 * moving + 1)
    load = _load(grid, evaluations.sum(), levels.sum())
    wanted, eligible = int(np.clip(1 / max(load, 1e-9), *_WANTED)), len(rows)
    rows = _thin(grid, rows, wanted * load)

    def draw(part: slice, stop: Ints) -> list[tuple[Any, ...]]:
        cases, room, forms = grid.cases(rows[part], _PURPOSE), grid.new_room(), new_forms()
        found = []
        for position, row in enumerate(rows[part]):
            axes = np.flatnonzero(grid.moving[row])
            narrow = len(axes) <= _NARROW
            haul = _new_haul(top, wanted, features, _COVER if narrow else 1)
            effort = _NARROW_EFFORT if narrow else 2 * wanted * SWEEPS * len(axes)
            draw_levels(grid.net, cases, position, lowest[row], effort, haul, room, forms, stop)
            # For a row that is likely to walk, the warm-up call compiles this loop too.
            if len(axes) > _SELDOM_WALKED or (len(axes) and WALKED in haul.kinds):
                walk_levels(grid.net, cases, position, witnesses[row], axes, haul, room, stop)
            taken = np.arange(wanted) < haul.counts[:, np.newaxis]
            indices = taken.nonzero()[0]
            own = np.full(len(indices), row)
            found.append((haul.vectors[taken], own, indices, haul.rivals[taken], haul.kinds))
        return found

    parts = run_parts(draw, parts_of(len(rows), top * 2000 * grid.net.cost), grid.jobs)
    nothing = (np.zeros((0, features), np.int16), *np.zeros((4, 0), np.int64))
    found = zip(nothing, *(row for part in parts for row in part), strict=True)
    vectors, owners, indices, rivals, kinds = map(np.concatenate, found)
    worst = kinds.max(initial=0)
    complete = worst < UNIFORM and len(rows) == eligible
    how = bool(complete), bool(worst < WALKED), wanted, (len(rows), eligible)
    return Pool(vectors, owners, indices, rivals, *how)


def _new_haul(top: int, wanted: int, features: int, boxes: int) -> Haul:
    return Haul(
        vectors=np.empty((top + 2, wanted, features), np.int16),
        rivals=np.empty((top + 2, wanted), np.int64),
        counts=np.zeros(top + 2, np.int64),
        kinds=np.zeros(top + 2, np.int64),
        boxes=np.empty((boxes, 2, features), np.int16),
        shares=np.empty(boxes),
        marks=np.empty(wanted, np.int64),
    )


def fgsm_pool(grid: Grid, rows: Ints) -> Pool:
    """At each level, every row's full step along the sign of its loss's gradient, if that flips."""
    indices = np.arange(1, grid.region.top + 1, dtype=np.int16)
    eligible, steps = len(rows), len(rows) * len(indices)
    rows = _thin(grid, rows, _load(grid, steps, steps))
    signs = np.zeros((len(rows), len(grid.noisy)), np.int16)
    for part in parts_of(len(rows), 10 * grid.net.cost):
        own = rows[part]
        gradient = grid.network.loss_gradient(grid.region.centre[own], grid.targets[own])
        signs[part] = np.sign(gradient[:, grid.noisy])
    vectors = signs[:, np.newaxis] * indices[:, np.newaxis]
    rivals = rivals_of(grid, rows, vectors)
    found = positions, levels = np.nonzero(rivals >= 0)
    how = len(rows) == eligible, True, 1, (len(rows), eligible)
    return Pool(vectors[found], rows[positions], levels + 1, rivals[found], *how)


def _load(grid: Grid, evaluations: int, vectors: int) -> float:
    """The share of the work, or of the memory, that these take."""
    return max(evaluations * grid.net.cost / _WORK, vectors * (len(grid.noisy) + 12) / _ENTRIES)


def _thin(grid: Grid, rows: Ints, load: float) -> Ints:
    """All the rows, or as many random ones as bring their `load` down to 1."""
    count = max(int(len(rows) / max(load, 1.0)), _LEAST_ROWS)
    if count >= len(rows):
        return rows
    return np.sort(np.random.default_rng(grid.seed).choice(rows, count, replace=False))
