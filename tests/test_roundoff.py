"""The allowances cover what they are derived for, and an engine's exceeds its checker's."""

from fractions import Fraction

import numpy as np
import pytest

from fannet import roundoff
from fannet.model.scorer import MAX_TREES, MAX_VALUES


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_the_units_are_those_of_the_type(precision):
    facts = np.finfo(precision)
    assert roundoff.UNIT_ROUNDOFF[precision] == facts.eps / 2
    assert roundoff.SMALLEST_NORMAL[precision] == facts.smallest_normal
    assert np.nextafter(0.0, 1.0) == roundoff.SMALLEST


def test_a_sum_that_drops_every_small_term_is_covered():
    terms, total = [1.0] + [roundoff.ROUNDOFF] * 999, 0.0
    for term in terms:
        total += term
    exact = sum(map(Fraction, terms))
    allowed = len(terms) * roundoff.PER_TERM * exact
    assert allowed / 3 < exact - Fraction(total) < allowed


def test_the_limits_of_a_model_keep_within_the_allowances():
    assert max(MAX_VALUES, MAX_TREES) * roundoff.PER_TERM <= roundoff.COMBINATION_CHECKER_ROUNDING
    largest = max(roundoff.LARGEST.values())
    assert roundoff.SMALLEST * largest * 1e18 < roundoff.CHECKER_UNDERFLOW
    assert roundoff.SMALLEST * largest * largest < roundoff.CHECKER_QUADRATIC_UNDERFLOW


@pytest.mark.parametrize(
    ("engine", "checker"),
    [
        (roundoff.ENGINE_UNDERFLOW, roundoff.CHECKER_UNDERFLOW),
        (roundoff.ENGINE_QUADRATIC_UNDERFLOW, roundoff.CHECKER_QUADRATIC_UNDERFLOW),
        (roundoff.QUADRATIC_ENGINE_PER_TERM, roundoff.PER_TERM),
        (roundoff.layers_engine_rounding(10_000), 3 * 10_000 * roundoff.PER_TERM),
        (roundoff.TREES_ENGINE_ROUNDING, MAX_TREES * roundoff.PER_TERM),
        (roundoff.COMBINATION_ENGINE_ROUNDING, roundoff.COMBINATION_CHECKER_ROUNDING),
    ],
)
def test_an_engine_pays_for_both_errors_and_for_the_checkers_allowance(engine, checker):
    assert engine >= 3 * checker
