"""What a counter offers. Only a counter knows the scorer's kind; `counters.py` picks one.

A vector flips a row if, over the reals, another class then scores at least as high as the row's
own. A unit of work is roughly a nanosecond, but is reckoned and never timed, so results repeat.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fannet import threads
from fannet.arrays import Ints
from fannet.counting.grid import Grid, Vectors
from fannet.model.scorer import Scorer

TIE = 2.0**-42
"""A margin under this share of the numbers behind it is a tie. That is 2,000 roundings."""

ALL, UNIFORM, WALKED = range(3)
"""How a level's flips were chosen: all of them, a uniform choice, or the ends of Markov chains."""

Rivals = NDArray[np.int16]
"""The class that each vector flips a row to, or -1 where it does not flip."""

_PART_WORK = 3e7
_PART_ROWS = 1024


class Tally(NamedTuple):
    """A row's count is proven to lie in [low[k - 1], high[k - 1]] at level `k`."""

    low: list[int]
    high: list[int]
    timed_out: bool


class Trials(NamedTuple):
    """Vectors to try on some rows. A row takes `each` of them in turn, wrapping round at the end.

    vectors [count, features], levels [count]: the vectors, and the longest step of each.
    firsts [rows]: the vector at which a row starts.
    safe [rows]: the level up to which a row is known to have no flip.
    """

    vectors: Vectors
    levels: Ints
    firsts: Ints
    safe: Ints
    each: int


class Drawn(NamedTuple):
    """One row's counterexamples, by level. Arrays are [count], and `vectors` [count, features].

    choice: the least exact of its levels' choices: `ALL`, `UNIFORM` or `WALKED`.
    """

    vectors: Vectors
    levels: Ints
    rivals: Ints
    choice: int


class Counter(Protocol):
    """One scorer on one grid.

    Several threads call it at once, each with rows of its own. A row's result does not depend on
    the other rows of a call. Once `stop[0]` is set a call returns soon, and its result is void.
    """

    @property
    def scorer(self) -> Scorer: ...

    @property
    def grid(self) -> Grid: ...

    @property
    def cost(self) -> float:
        """The work of trying one vector."""

    def count(self, rows: Ints, top: int, work: float, seconds: float, stop: Ints) -> list[Tally]:
        """Count each row's flips up to level `top`, within the `work` and `seconds` of a row."""

    def can_count(self, rows: Ints, top: int, work: float, stop: Ints) -> bool:
        """Whether counting all of `rows` up to level `top` should take no more than `work`."""

    def sample(self, rows: Ints, firsts: Ints, draws: int, stop: Ints) -> Ints:
        """[rows, levels]: the flips among `draws` uniform vectors, at the levels from `firsts`."""

    def try_vectors(self, rows: Ints, trials: Trials, stop: Ints) -> Rivals:
        """[rows, trials.each]: what each of its vectors does to each row."""

    def draw(
        self, rows: Ints, lowest: Ints, witnesses: Vectors, wanted: int, stop: Ints
    ) -> list[Drawn]:
        """For each row, up to `wanted` distinct flips of each level from its `lowest` on.

        `witnesses` [rows, features] may be flips, and help where flips are rare.
        """

    def tries_per_flip(self, rows: Ints) -> Ints:
        """[rows]: about how many vectors `draw` tries for each one that it is asked for."""


def parts_for(count: int, work_each: float) -> list[slice]:
    """Runs of `count` rows, each worth a thread's while."""
    return threads.parts_of(count, int(min(_PART_WORK / max(work_each, 1.0), _PART_ROWS)))


def compile_and_run(
    work: Callable[[slice, Ints], threads.Item],
    parts: Sequence[slice],
    jobs: int,
    finished: Callable[[slice], None] | None = None,
) -> list[threads.Item]:
    """`threads.all_parts`, after a stopped call that compiles any kernels where Ctrl-C reaches."""
    if parts:
        work(slice(0, 1), np.ones(1, np.int64))
    return threads.all_parts(work, parts, jobs, finished)
