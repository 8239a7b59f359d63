import dataclasses

import pytest

from fannet import InputError, Options


def test_fractional_levels_have_no_float_noise():
    levels = Options(step=0.1, max_noise=1).levels
    assert levels.values[2] == 0.3
    assert type(levels.values[-1]) is int
    assert (levels.text(3), levels.index_of(0.7)) == ("±0.3%", 7)


@pytest.mark.parametrize(
    ("given", "first", "last", "at"),
    [
        ({}, 1, 40, None),
        ({"step": "3"}, 3, 39, None),
        ({"at": "50%"}, 1, 50, 50),
        ({"noise_file": "errors.csv"}, 5, 200, 20),
        ({"noise_file": "errors.csv", "max_noise": 50}, 5, 50, None),
    ],
)
def test_default_levels(given, first, last, at):
    options = Options(**given)
    assert (options.levels.values[0], options.levels.values[-1]) == (first, last)
    assert options.at_level == at


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"at": "+20%"}, "--at takes a size with no sign"),
        ({"max_noise": 0}, "--max-noise takes a number above 0"),
        ({"step": float("nan")}, "--step takes"),
        ({"step": 1e-6}, "more than 10,000 levels"),
        ({"at": 2.5}, "--at 2.5 is not a whole number of steps of 1"),
        ({"at": 20, "max_noise": 10}, "above --max-noise 10"),
        ({"jobs": 1.5}, "--jobs takes a whole number"),
        ({"timeout": -1}, "--timeout takes"),
        ({"grid": "no"}, "--grid takes True or False"),
        ({"engine": "fast"}, "--engine takes one of 'native'"),
        ({"features": []}, "--features takes one or more names"),
        ({"noise": "std", "noise_file": "errors.csv"}, "only one"),
        ({"save_noise": "out.csv"}, "need --noise range"),
        ({"maxnoise": 5}, "Did you mean 'max_noise'"),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(InputError, match=message):
        Options.of(**given)


def test_options_are_normalised_once_and_can_be_copied():
    options = Options(features='a, "b,c"', noise="STD", seed="3")
    assert (options.features, options.noise, options.seed) == (("a", "b,c"), "std", 3)
    assert dataclasses.replace(options) == options
