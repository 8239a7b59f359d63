import re
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from fannet.data.noise_file import NoiseSize, read_noise_file
from fannet.data.options import TableOptions
from fannet.data.reading import read_table
from fannet.errors import InputError

ROWS = [["a", "b", "label"], [1.234, "2,5", True], [3, None, False]]


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


def test_the_only_sheet_with_a_table_is_read(tmp_path):
    found = read_table(workbook(tmp_path, Notes=[["Read me"]], Data=[["Title"], [], *ROWS]))
    assert found.numbers([0, 1])[0].tolist() == [1.234, 2.5]
    assert found.lines.tolist() == [4, 5]


def test_two_tables_need_a_choice(tmp_path):
    path = workbook(tmp_path, Train=ROWS, Test=ROWS[:2])
    with pytest.raises(InputError, match=r"'Train' and 'Test'.*--sheet"):
        read_table(path)
    assert len(read_table(path, TableOptions(sheet="test"))) == 1


def test_an_error_cell_is_not_taken_for_a_missing_one(tmp_path):
    found = read_table(workbook(tmp_path, Data=[*ROWS, ["#DIV/0!", 1, True]]))
    with pytest.raises(InputError, match="row 4, column 'a': '#DIV/0!'"):
        found.numbers([0])


def test_a_noise_size_formatted_as_a_percent_is_a_percent(tmp_path):
    book = Workbook()
    for row in [["feature", "noise"], ["a", 0.07], ["b", 0.07]]:
        book.active.append(row)
    book.active["B2"].number_format = "0%"
    book.save(tmp_path / "noise.xlsx")
    sizes = {error.feature: error.size for error in read_noise_file(tmp_path / "noise.xlsx").errors}
    assert sizes == {"a": NoiseSize(7, True), "b": NoiseSize(0.07, False)}


def merged(path, rows, *ranges):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(path / "merged.xlsx")
    return path / "merged.xlsx"


def test_a_merged_cell_gives_its_value_to_each_row(tmp_path):
    rows = [["Title"], ["sex", "a", "b"], [], ["F", 1, 7], [None, 2], [None, 3], ["M", 4, 8]]
    found = read_table(merged(tmp_path, rows, "A1:C1", "A2:A3", "B2:B3", "C2:C3", "A4:A6", "C4:C5"))
    assert found.names == ("sex", "a", "b")
    assert [found.texts(k).tolist() for k in (0, 2)] == [[*"FFFM"], ["7", "7", "", "8"]]


def test_a_value_merged_across_columns_is_refused(tmp_path):
    with pytest.raises(InputError, match="cells A3:B3: one value"):
        read_table(merged(tmp_path, ROWS, "A3:B3"))


def with_formula(path, cell, calculated):
    """A workbook whose cell A4 is stored as the XML `cell`."""
    source = workbook(path, Data=[*ROWS, ["=1-1", 1, True]])
    with ZipFile(source) as old, ZipFile(path / "formula.xlsx", "w") as new:
        for part in old.namelist():
            text = re.sub('<c r="A4".*?</c>', cell, old.read(part).decode())
            new.writestr(part, text.replace('fullCalcOnLoad="1"', "") if calculated else text)
    return path / "formula.xlsx"


@pytest.mark.parametrize(
    ("cell", "calculated"),
    [
        ('<c r="A4"><f>1-1</f><v/></c>', True),
        ('<c r="A4" t="str"><f>1-1</f></c>', True),
        ('<c r="A4"><f>2-1</f><v>0</v></c>', False),
    ],
)
def test_a_formula_with_no_saved_value_is_refused(tmp_path, cell, calculated):
    with pytest.raises(InputError, match="cell A4: holds a formula with no saved value"):
        read_table(with_formula(tmp_path, cell, calculated))


@pytest.mark.parametrize(
    ("cell", "text"),
    [('<c r="A4"><f>1-1</f><v>0</v></c>', "0"), ('<c r="A4" t="str"><f>""</f><v/></c>', "")],
)
def test_a_formula_gives_its_saved_value(tmp_path, cell, text):
    assert read_table(with_formula(tmp_path, cell, True)).texts(0)[2] == text
