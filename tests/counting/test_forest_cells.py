"""Exact counts on forests, against every vector of the grid."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fannet.counting import forest_cells
from fannet.counting.counters import open_counter
from fannet.counting.grid import Grid
from tests.engines.trees.test_tree_engine import GO, random_forest, random_region, stump

ROWS = np.arange(6)


def counter_for(seed, kind, **shape):
    random = np.random.default_rng(seed)
    forest = random_forest(random, classes=2 + seed % 3, votes=seed % 2, **shape)
    region = random_region(random, len(ROWS), forest.inputs, kind)
    targets = forest.evaluate(region.centre).argmax(axis=1)
    return forest, open_counter(forest, Grid(region, np.arange(forest.inputs), targets))


def brute_force(forest, grid, row, top):
    ranges = (range(low, high + 1) for low, high in grid.ends(row, top).T)
    vectors = np.array(list(itertools.product(*ranges)))
    scores, target = forest.evaluate(grid.points(row, vectors)), grid.targets[row]
    flipped = np.delete(scores, target, axis=1).max(axis=1) >= scores[:, target]
    return np.bincount(abs(vectors[flipped]).max(axis=1), minlength=top + 1).cumsum()[1:].tolist()


@pytest.mark.parametrize("kind", ["grid", "whole", "up"])
@pytest.mark.parametrize("seed", range(6))
def test_counts_equal_brute_force(kind, seed):
    forest, counter = counter_for(seed, kind, depth=2 + seed)
    for row, tally in enumerate(counter.count(ROWS, 4, np.inf, np.inf, GO)):
        assert tally.low == tally.high == brute_force(forest, counter.grid, row, 4)


def test_a_row_that_is_cut_short_has_true_bounds(monkeypatch):
    monkeypatch.setattr(forest_cells, "_WORK_BETWEEN_CLOCKS", 2e4)
    forest, counter = counter_for(2, "grid", depth=5)
    tallies = counter.count(ROWS, 5, np.inf, 0.0, GO)
    for row, (low, high, timed_out) in enumerate(tallies):
        counts = np.array(brute_force(forest, counter.grid, row, 5))
        assert (low <= counts).all() and (counts <= high).all()
        assert timed_out or low == high
    assert any(tally.low != tally.high for tally in tallies)
    assert counter.can_count(ROWS, 5, 1e9, GO) and not counter.can_count(ROWS, 5, 1e4, GO)


def test_a_row_that_does_not_fit_is_enumerated(monkeypatch):
    monkeypatch.setattr(forest_cells, "_MOST_LEAVES", 0)
    forest, counter = counter_for(1, "grid")
    (tally,) = counter.count(ROWS[:1], 3, np.inf, np.inf, GO)
    assert tally.low == tally.high == brute_force(forest, counter.grid, 0, 3)


@pytest.mark.parametrize(("lead", "flips"), [(5e-8, True), (2e-7, False)])
def test_a_vote_that_is_tied_but_for_its_stored_leaves_is_a_flip(lead, flips):
    region = random_region(np.random.default_rng(0), 1, 1, "grid")
    grid = Grid(replace(region, centre=np.array([[5.0]])), np.arange(1), np.zeros(1, int))
    counter = open_counter(stump(5.1, 1.0, lead), grid)
    assert counter.count(ROWS[:1], 3, np.inf, np.inf, GO)[0].low == [flips * k for k in (1, 2, 3)]
    assert counter.sample(ROWS[:1], np.ones(1, int), 64, GO).any() == flips
