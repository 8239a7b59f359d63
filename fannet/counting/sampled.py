"""Flips among random noise vectors, and among given ones."""

from collections.abc import Callable

import numpy as np

from fannet.arrays import Ints
from fannet.counting.grid import Grid
from fannet.counting.kernels.points import Vectors
from fannet.counting.kernels.sampling import sample_levels, try_vectors
from fannet.counting.parts import parts_of, run_parts

_PURPOSE = 1


def sample_rows(
    grid: Grid,
    rows: Ints,
    firsts: Ints,
    draws: int,
    finished: Callable[[slice], None] | None = None,
) -> Ints:
    """[rows, levels]: the flips among `draws` uniform vectors of each level from `firsts` on."""
    hits = np.zeros((len(rows), grid.region.top), np.int64)

    def sample(part: slice, stop: Ints) -> None:
        cases = grid.cases(rows[part], _PURPOSE)
        sample_levels(grid.net, cases, firsts[part], draws, hits[part], grid.new_room(), stop)

    work = draws * grid.region.top * grid.net.cost
    run_parts(sample, parts_of(len(rows), work), grid.jobs, finished)
    return hits


def replay(grid: Grid, rows: Ints, safe: Ints, vectors: Vectors, each: int) -> Ints:
    """[rows]: the flips among `each` of `vectors`, on rows that are proven up to levels `safe`.

    The rows take turns through the vectors in a seeded order, so that all are used alike.
    """
    if each < len(vectors):
        vectors = np.random.default_rng(grid.seed).permutation(vectors)
    firsts = np.arange(len(rows)) * each % len(vectors)
    windows = np.column_stack([firsts, np.full(len(rows), each), safe])
    return _try(grid, rows, vectors, windows, np.zeros(0, np.int64))


def rivals_of(grid: Grid, rows: Ints, vectors: Vectors) -> Ints:
    """The class that each of `vectors` [rows, count, features] flips its row to, or else -1."""
    count = vectors.shape[1]
    rivals = np.full(len(rows) * count, -1, np.int64)
    windows = np.tile([0, count, -1], (len(rows), 1))
    windows[:, 0] = np.arange(len(rows)) * count
    _try(grid, rows, vectors.reshape(len(rivals), vectors.shape[2]), windows, rivals)
    return rivals.reshape(len(rows), count)


def _try(grid: Grid, rows: Ints, vectors: Vectors, windows: Ints, rivals: Ints) -> Ints:
    hits, vectors = np.zeros(len(rows), np.int64), np.ascontiguousarray(vectors, np.int16)
    levels = np.abs(vectors).max(axis=1).astype(np.int64)

    def attempt(part: slice, stop: Ints) -> None:
        cases, room = grid.cases(rows[part], _PURPOSE), grid.new_room()
        try_vectors(grid.net, cases, vectors, levels, windows[part], hits[part], rivals, room, stop)

    work = windows[:, 1].max(initial=0) * grid.net.cost
    run_parts(attempt, parts_of(len(rows), work), grid.jobs)
    return hits
