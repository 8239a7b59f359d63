"""Sharing the rows to count among threads."""

from collections.abc import Callable, Sequence

import numpy as np

from fannet import threads
from fannet.arrays import Ints

_PART_WORK = 3e7
_PART_ROWS = 1024


def parts_of(count: int, work_each: float) -> list[slice]:
    """Runs of `count` rows, each worth a thread's while."""
    return threads.parts_of(count, int(min(_PART_WORK / max(work_each, 1.0), _PART_ROWS)))


def run_parts(
    work: Callable[[slice, Ints], threads.Item],
    parts: Sequence[slice],
    jobs: int,
    finished: Callable[[slice], None] | None = None,
) -> list[threads.Item]:
    """`threads.all_parts`, after a stopped call that compiles `work` where Ctrl-C reaches."""
    if parts:
        work(slice(0, 1), np.ones(1, np.int64))
    return threads.all_parts(work, parts, jobs, finished)
