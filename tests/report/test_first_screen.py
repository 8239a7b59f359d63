"""Whom the top of an audit names, and what the rest no longer repeats."""

import numpy as np
import pandas as pd

import fannet
from fannet.auditing.report.folder import audit_page
from fannet.importers.writer import dense_model
from fannet.report.document import to_html
from tests.auditing.clinic import WRONG, audit, rows
from tests.auditing.test_verdict import with_open_rows


def tops(result):
    """The first screen of the page, and of the terminal."""
    shown = audit_page(result).split("<main>")[1], to_html(result.brief_summary())
    return [text.split("Whom does noise harm?")[0] for text in shown]


def test_every_group_that_is_worse_off_is_named_first_whichever_the_question():
    missed = rows(40, 9, "B") + rows(40, WRONG, "B", ["right"])
    fragile = rows(40, 9, "C") + rows(40, 3, "C", ["left"]) + rows(40, 3, "D")
    result = audit(rows(40, 9, "A") + missed + fragile, group="site", at=5)
    order = ["harms “site D”", "“site C” in class left", "wrong more often for “site B”"]
    for top in tops(result):
        assert sorted(order, key=top.index) == order
        assert top.index(order[-1]) < top.index("At the expected error")


def test_a_group_is_not_named_by_chance_nor_for_being_the_only_large_one():
    by_chance = rows(24, 9, "A") + rows(1, 3, "A") + rows(22, 9, "B") + rows(3, 3, "B")
    alone = rows(10, 9, "A") + rows(2, 3, "A") + rows(2, 3, "B")
    for chosen in (by_chance, alone):
        for top in tops(audit(chosen, group="site", at=5)):
            assert "site" not in top
            assert "is shown to be worse off" in top or "cannot tell whether anyone" in top


def test_open_rows_are_counted_once():
    page = audit_page(with_open_rows(rows(12, 10), range(7), at=2))
    assert "ran out of time" not in page and "rows are open" not in page


def test_harm_is_rounded_up_and_safety_down():
    for top in tops(audit(rows(2, 9) + rows(1, 3), at=5)):
        assert "(33.4%) can turn wrong" in top and "66.6%" in top


def test_the_stated_error_is_explained_first_and_a_constant_column_is_said_once():
    frame = pd.DataFrame(100 + 9 * np.eye(3), columns=list("abc")).assign(label=range(3))
    model = dense_model([np.eye(3)], [np.zeros(3)], feature_names=list("abc"))
    sheet = pd.DataFrame({"feature": list("abc"), "noise": [1, 2, 3], "source": "Leaflet 7"})
    result = fannet.audit(model, frame, noise_file=sheet, step=50)
    assert all(top.split("1×")[1].startswith(" the stated error” is") for top in tops(result))
    assert audit_page(result).count("Leaflet 7") == 1
