import numpy as np
import pytest

from fannet.mitigation.unbiasednets.generation import (
    additions,
    change,
    natural_change,
    thin,
)
from tests.mitigation.unbiasednets.tables import blobs


@pytest.mark.parametrize(
    ("shares", "total", "expected"),
    [
        ([14013 / 76803, 44 / 112253], None, [465, 1]),  # the authors' Leukemia counts
        ([422 / 326520, 44609 / 326520, 116147 / 326520], None, [1, 106, 275]),  # and Iris's
        ([0.3, 0.1], 100, [75, 25]),
        ([0.3, 0.1], 10**6, [750, 250]),
        ([0.3, 0.0], None, [1000, 0]),
        ([0.0, 0.0], None, [0, 0]),
    ],
)
def test_additions_follow_the_shares_up_to_the_cap(shares, total, expected):
    found = additions(np.array(shares), total=total, least_share=1e-5, most=1000)
    assert found.tolist() == expected


def test_thinning_keeps_the_middle_row_of_each_clump():
    points = (100 * np.arange(10.0)[:, np.newaxis] + [-1, 0, 1]).reshape(-1, 1)
    assert thin(points, 2 / 3, np.random.default_rng(0)).tolist() == list(range(1, 30, 3))


@pytest.mark.parametrize(
    ("rows", "share", "kept"), [(0, 0.5, 0), (1, 0.9, 1), (7, 0, 7), (1501, 0.5, 751)]
)
def test_thinning_keeps_the_stated_share(rows, share, kept):
    random = np.random.default_rng(0)
    assert len(set(thin(random.random((rows, 3)), share, random))) == kept


def test_identical_rows_thin_to_one():
    assert len(thin(np.ones((9, 2)), 0.5, np.random.default_rng(0))) == 1


def test_only_the_signed_measure_sees_a_reversed_correlation():
    real, new = np.array([[1, 0.8], [0.8, 1]]), np.array([[1, -0.8], [-0.8, 1]])
    assert change(real, new, "signed").size == pytest.approx(1.6)
    assert change(real, new, "size").size == 0


def test_the_limit_is_what_other_real_rows_show():
    random, small, large = np.random.default_rng(0), blobs([20], 0.7)[0], blobs([2000], 0.7)[0]
    loose, tight = (natural_change(rows, None, 1000, "signed", random) for rows in (small, large))
    assert tight < 0.1 < loose
    assert natural_change(large, large * [1, -1, 1], 2000, "signed", random) == pytest.approx(
        1.4, abs=0.1
    )
    assert natural_change(small[:5], None, 10, "signed", random) is None
