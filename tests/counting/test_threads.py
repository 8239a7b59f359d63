from dataclasses import replace

import numpy as np
import pytest

from fannet.counting.general import GeneralCounter
from fannet.counting.network.counter import NetworkCounter
from fannet.counting.run import count_rows
from tests.counting import brute


@pytest.mark.parametrize("kind", [NetworkCounter, GeneralCounter])
def test_an_interrupt_stops_a_count_that_would_never_end(kind):
    endless = brute.random_counter(1, 12, 40)
    endless.grid.region.sources[0].applies[0] = False
    counter = kind(endless.scorer, replace(endless.grid, jobs=2))

    def interrupt(part):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        count_rows(counter, np.arange(4), 40, finished=interrupt)
