import numpy as np
import pytest

from fannet.counting.exact import count_rows
from fannet.counting.grid import Grid
from tests.counting import brute


def test_an_interrupt_stops_a_count_that_would_never_end():
    endless = brute.random_grid(1, 12, 40)
    endless.region.sources[0].applies[0] = False
    grid = Grid(endless.network, endless.region, endless.noisy, endless.targets, jobs=2)

    def interrupt(part):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        count_rows(grid, np.arange(4), 40, finished=interrupt)
