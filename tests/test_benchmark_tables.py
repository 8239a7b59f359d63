import pandas as pd
import pytest

from benchmarks import tables

PAGE = (
    "Method.\n<!-- table a -->\nold\n<!-- end a -->\n<!-- table a b -->\nkept\n<!-- end a b -->\n"
)
TABLE = pd.DataFrame({"Case": ["iris", "wine"], "Seconds": [1234.5, None]})


def test_writing_replaces_only_the_named_table(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text(PAGE)
    tables.show("a", TABLE, False, page)
    assert page.read_text() == PAGE
    for _ in range(2):
        tables.show("a", TABLE, True, page)
    new = "\n| Case | Seconds |\n|---|--:|\n| iris | 1,234 |\n| wine |  |\n"
    assert page.read_text() == PAGE.replace("old", new)


def test_a_page_without_the_markers_is_left_alone(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text(PAGE)
    with pytest.raises(SystemExit, match="table c"):
        tables.show("c", TABLE, True, page)
    assert page.read_text() == PAGE
