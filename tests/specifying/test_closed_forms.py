"""Each figure of a specification, against its formula."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import fannet
from fannet.specifying.goal import Chances, Goal
from fannet.specifying.options import SpecifyOptions
from fannet.specifying.page import contour
from fannet.study.study import prepare
from tests.specifying.sums import (
    CUT,
    SCORE,
    first_too_much,
    kept,
    largest_cv,
    lead,
    patients,
    sheet,
    specify,
    terms,
)


def close(expected):
    return pytest.approx(expected, rel=0.02)


def check_sizes(found, table, effects, share=0.95):
    """`effects` [rows, features]: what a level of each error adds to the score."""
    needed = -lead(table) / effects.sum(axis=1)
    exact = first_too_much(np.abs(needed), share)
    assert 0.98 * exact <= found.limit < exact <= found.limit_at_most * (1 + 1e-9)
    for way, bias in zip((-1, 1), found.bias, strict=True):
        exact = first_too_much(np.where(way * needed > 0, way * needed, np.inf), share)
        assert 0.98 * exact <= way * bias <= exact
    assert found.cv == close(largest_cv(table, np.linalg.norm(effects, axis=1), share))


@pytest.mark.parametrize(("rows", "share"), [(60, 0.9), (400, 0.95), (3000, 0.98)])
def test_each_input_alone_and_all_together(rows, share):
    table = patients(rows, seed=rows)
    result = specify(table, keep=share)
    for entry, features in zip([*result.inputs, result.together], ["a", "b", "ab"], strict=True):
        check_sizes(entry.figures, table, terms(table, features), share)
        assert entry.cv_interval[0] < entry.cv < entry.cv_interval[1]
    assert (result.keep, result.improve_first, result.today) == (share, "a", None)


def test_the_strictest_group_is_named_with_its_own_figures():
    table = patients(600).assign(site=["north", "south"] * 300)
    table.loc[table.site == "south", "a"] *= 0.6  # far from the cut
    entry = specify(table, group="site", features="a", no_label=True).inputs[0]
    for found in entry.groups[:1]:
        own = table[table.site == found.goal.group]
        check_sizes(found, own, terms(own, "a"))
    strictest = entry.record()["strictest"]
    assert {own["group"] for own in strictest.values()} == {"north"}
    assert strictest["cv"]["size"] == entry.groups[0].cv < entry.cv < entry.groups[1].cv


def test_a_sheet_sets_the_units_and_is_scaled_whole():
    table = patients(500)
    stated = sheet(("a", "2%", "+1%", ""), ("b", "0.3", "", "g/L"), columns="feature sd bias unit")
    result = specify(table, noise_file=stated)
    a, b = result.inputs
    assert (a.unit, a.today, b.unit, b.today) == ("%", (1, 2), "g/L", (0, 0.3))
    check_sizes(b.figures, table, np.full((500, 1), 2.0))

    deviation, bias = np.hypot(0.02 * table.a, 0.6), 0.01 * table.a
    scale = brentq(lambda k: kept(table, k * deviation, k * bias).mean() - 0.95, 0.01, 10)
    assert result.together.cv == close(100 * scale)
    assert result.today.random[0] == pytest.approx(kept(table, deviation, bias).mean(), abs=0.002)
    assert result.today.meets == (scale > 1)
    reach = 2 * (0.02 * table.a + 0.6) - np.sign(lead(table)) * bias
    assert result.together.limit == close(100 * first_too_much(np.abs(lead(table)) / reach))
    # At equal percents `a` matters more, but `b` is measured far worse.
    assert result.improve_first == "b"
    assert b.without[0] == pytest.approx(kept(table, 0.02 * table.a, bias).mean(), abs=0.003)


def test_reported_values_move_in_whole_steps():
    table = patients(2000).round().assign(b=4.25)  # so the answer changes between 12 and 13
    stated = sheet(("a", "0.1", "1"), columns="feature sd resolution")
    found = specify(table, noise_file=stated).inputs[0]
    assert all(0.49 <= abs(size) <= 0.5 for size in (found.limit, *found.bias))
    assert found.cv == close(largest_cv(table, 1.0))


def labelled(rows):
    table = patients(rows)
    ill = lead(table) + np.random.default_rng(1).normal(0, 1, rows) > 0
    return table.assign(label=ill.astype(int)), ill


@pytest.mark.parametrize("measure", ["sensitivity", "specificity", "ppv", "npv", "accuracy"])
def test_floors(measure):
    table, ill = labelled(300)

    def value(called):
        hits, passes = called[ill].sum(), (1 - called)[~ill].sum()
        return {
            "sensitivity": hits / ill.sum(),
            "specificity": passes / (~ill).sum(),
            "ppv": hits / called.sum(),
            "npv": passes / (1 - called).sum(),
            "accuracy": (hits + passes) / len(ill),
        }[measure]

    effect, floor = terms(table, "a")[:, 0], round(value(1.0 * (lead(table) > 0)) - 0.05, 2)
    result = specify(table, keep=f"{measure}>={floor}", features="a")
    found = result.inputs[0]
    cv = brentq(lambda size: value(norm.cdf(lead(table) / (size * effect))) - floor, 0.1, 50)
    assert (found.cv, result.keep, result.to_dict()["floors"]) == (
        close(cv),
        None,
        {measure: floor},
    )
    harm = np.where(ill, -effect, effect)
    worst = [value(1.0 * (lead(table) + k * found.limit * harm > 0)) for k in (1, 1.02)]
    assert worst[0] >= floor > worst[1]


def test_the_strictest_of_several_floors_decides():
    table, _ = labelled(300)
    goals = ["sensitivity>=80%", "96%"]
    each = [specify(table, keep=goal, features="a").together for goal in goals]
    both = specify(table, keep=goals, features="a").together
    assert both.cv == close(min(own.cv for own in each))
    assert both.limit == close(min(own.limit for own in each))


def test_an_error_that_is_never_too_much_is_null():
    table = patients(100)
    result = fannet.specify(fannet.Formula("score = a + b / 1000"), table, threshold=12)
    weak = result.to_dict()["inputs"][1]
    assert [weak[key] for key in ("limit", "cv", "bias")] == [None, None, [None, None]]


def test_no_normal_error_keeps_every_answer():
    table = patients(50)
    found = specify(table, keep="100%").together
    assert found.cv == 0
    assert found.limit == close(np.min(np.abs(lead(table)) / terms(table, "ab").sum(axis=1)))


def test_the_bias_of_a_whole_sheet_is_a_multiple_of_its_own_biases():
    table = patients(400)
    stated = sheet(("a", "5%", "-2%"), ("b", "0.3", ""), columns="feature sd bias")
    result = specify(table, noise_file=stated)
    alone = next(entry for entry in result.inputs if entry.feature == "a")
    assert result.together.bias == pytest.approx(-100 / 2 * np.flip(alone.bias), rel=0.02)


def test_a_bias_is_too_much_from_where_it_first_misses():
    """Past the window that it takes patients through, the answers are right again."""
    table = patients(20).assign(a=np.linspace(10, 10.2, 20))
    found = fannet.specify(fannet.Formula("out = a > 11 and a < 12"), table[["a"]]).inputs[0]
    assert found.bias == [None, close(100 * (11 / table.a.iloc[-2] - 1))]


def test_the_contour():
    table = patients(400)
    entry, effect = specify(table, features="a").inputs[0], terms(table, "a")[:, 0]
    biases = np.array([-1.2, -0.5, 0, 0.5, 1.2]) * np.abs(entry.bias)[[0, 0, 0, 1, 1]]
    exact = [
        brentq(lambda cv, b=b: kept(table, cv * effect, b * effect).mean() - 0.95, 0.01, 50)
        for b in biases[1:-1]
    ]
    found = contour(entry, entry.figures.goal, biases, 1.3 * entry.cv)
    assert found.tolist() == pytest.approx([0, *exact, 0], rel=0.03)


@pytest.mark.parametrize(("count", "visits"), [(60, 1), (400, 1), (100, 4)])
def test_the_interval_covers_the_population_in_95_tables_of_100(count, visits):
    """The interval holds a size if the limits of the share there hold the goal."""
    population = patients(100_000)
    deviation = terms(population, "a")[:, 0]
    stays = kept(population, largest_cv(population, deviation) * deviation)
    options = SpecifyOptions(threshold=CUT)
    study = prepare(SCORE, patients(count * visits), options)
    goal = Goal.of(replace(study, patients=np.arange(count).repeat(visits)), options)
    covered = []
    for drawn in np.random.default_rng(0).choice(stays, (1000, count)).repeat(visits, axis=1):
        low, high = goal.interval(Chances(drawn, drawn, 0 * drawn))
        covered.append(low[0] <= 0.95 <= high[0])
    assert 0.935 <= np.mean(covered) <= 0.98


def test_the_interval_ends_where_the_limits_of_the_share_reach_the_goal():
    table = patients(300)
    entry, effect = specify(table, features="a").inputs[0], terms(table, "a")[:, 0]
    for side, size in enumerate(entry.cv_interval):
        stays = kept(table, size * effect)
        limit = entry.figures.goal.interval(Chances(stays, stays, 0 * stays))[side]
        assert limit[0] == pytest.approx(0.95, abs=0.001)


def test_the_verdict_names_a_group_that_misses_the_goal(tmp_path):
    table = patients(600).assign(site=["north", "south"] * 300)
    table.loc[table.site == "south", "a"] *= 0.6  # far from the cut
    options = {"group": "site", "no_label": True}
    entry = specify(table, features="a", **options).together
    between = (entry.cv + entry.groups[0].cv) / 2
    stated = sheet(("a", f"{between:.2f}%"), columns="feature sd")
    result = specify(table, noise_file=stated, **options)
    headline, _, stricter = (block.text for block in result.summary()[:3])
    assert headline.endswith("keeping 95% of the answers as they are, but not for site north.")
    assert "at random (for site north)" in stricter
    assert 'class="card passed"' not in result.write(tmp_path).read_text("utf-8")
