"""The counter for a model that is only run. Each point is dear, so it samples by default."""

from fannet.arrays import Ints
from fannet.counting.general import GeneralCounter
from fannet.counting.grid import Grid
from fannet.model.scorer import Scorer

_NANOSECONDS_A_POINT = 20_000.0


class BlackBoxCounter(GeneralCounter):
    def __init__(self, scorer: Scorer, grid: Grid) -> None:
        super().__init__(scorer, grid)
        self.cost += _NANOSECONDS_A_POINT

    def can_count(self, rows: Ints, top: int, work: float, stop: Ints) -> bool:
        return False
