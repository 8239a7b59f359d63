import numpy as np
import pandas as pd
import pytest

from fannet import InputError
from fannet.auditing.grouping import BLANK, group_rows
from fannet.data.reading import read_table


def groups(text, **columns):
    grouping = group_rows(read_table(pd.DataFrame(columns)), text)
    return [grouping.names[code] for code in grouping.codes]


def test_a_value_on_a_cut_point_belongs_above_it():
    assert groups("age:50,65", age=[49.9, 50, 64, 65, np.nan]) == [
        "under 50",
        "50 to under 65",
        "50 to under 65",
        "65 and over",
        BLANK,
    ]


def test_a_float32_value_equals_its_cut_point():
    assert groups("x:0.7", x=np.array([0.7, 0.6], np.float32)) == ["0.7 and over", "under 0.7"]


def test_spellings_of_one_value_are_one_group_and_blanks_another():
    found = groups("sex", sex=["F", "f", "M", "", "NA", None])
    assert found == ["F", "F", "M", BLANK, BLANK, BLANK]


@pytest.mark.parametrize("sign", ["+", "*", ",", " × "])
def test_columns_are_crossed(sign):
    columns = {"age": [40, 70, 55], "sex": ["F", "M", "F"]}
    assert groups(f"age:50,65{sign}sex", **columns) == [
        "age under 50, sex F",
        "age 65 and over, sex M",
        "age 50 to under 65, sex F",
    ]


def test_an_empty_band_is_left_out():
    table = read_table(pd.DataFrame({"age": [40, 70]}))
    assert group_rows(table, "age:50,65").names == ("under 50", "65 and over")


@pytest.mark.parametrize("name", ["CD4+", "=1+1", "ratio:2", "a,b"])
def test_signs_in_a_column_name_stay_part_of_it(name):
    columns = {name: ["x", "y"], "sex": ["F", "M"]}
    assert groups(name, **columns) == ["x", "y"]
    assert groups(f"{name}+sex", **columns) == [f"{name} x, sex F", f"{name} y, sex M"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age", "Give cut points, as in --group age:"),
        ("name", "too many to be groups"),
        ("agee", "Did you mean 'age'"),
        ("age:old", "cut points are numbers"),
        ("age:nan", "cut points are numbers"),
        ("age:60,50", "rising order"),
        ("age:50+age:60", "with itself"),
        ("age:50+ward", "no column 'ward'"),
        ("name:5", "is not a number"),
    ],
)
def test_a_grouping_that_cannot_be_made_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        groups(text, age=range(30, 60), name=[f"person {k}" for k in range(30)])


@pytest.mark.parametrize(
    "bands",
    [
        ["<5", "5-9", "10-19", "65+", "100+"],
        ["under 9", "9 to 64", "Over 64"],
        ["(0, 9]", "(9, 18]", "(18, 120]"],
        ["-10", "-2", "3"],
        ["site 2", "site 10", "ward"],
    ],
)
def test_bands_that_are_written_as_text_are_sorted_by_their_numbers(bands):
    table = read_table(pd.DataFrame({"age": sorted(bands), "x": 1}))
    assert list(group_rows(table, "age").names) == bands
