"""How a long stage tells of its progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from fannet.certifying.budget import Budget

Progress = Callable[[int, int], None]
"""Told how many rows are finished, and of how many: at the start, and as rows finish."""

Stages = Callable[[str, str], AbstractContextManager[Progress | None]]
"""Given what a stage is doing and what it counts, opens the `Progress` to tell of it."""


def every_stage(progress: Progress | None = None) -> Stages:
    """Stages that all tell the same `progress`, or none."""
    return lambda doing, things: nullcontext(progress)


@dataclass
class Meter:
    """A `Progress` that only keeps the figures, for a display to read by the clock.

    A search tells it more than it tells a plain function.
    open_rows, open_levels: the rows that have bounds but are not settled, and the levels between
        their bounds, summed.
    """

    done: int = 0
    total: int | None = None
    open_rows: int = 0
    open_levels: int = 0
    budget: Budget | None = None

    def __call__(self, done: int, total: int) -> None:
        self.done, self.total = done, total
