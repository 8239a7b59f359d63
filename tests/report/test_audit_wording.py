"""What the report and the terminal say in each kind of run."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import fannet
from fannet.auditing.report.folder import audit_page
from fannet.auditing.report.gaps import size_text
from fannet.importers.writer import dense_model
from fannet.report.document import to_html
from tests import scales
from tests.auditing import clinic

ROWS = clinic.rows(12, 9, "A") + clinic.rows(12, 3, "B")


def texts(result, folder):
    gate = result.require_gap(0)
    fannet.write_report(result, folder, gate)
    pages = [(folder / name).read_text("utf-8") for name in ("report.html", "rows.html")]
    shown = (re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", page) for page in pages)
    terminal = (
        re.sub("<[^>]*>", " ", to_html(own)) for own in (result.summary(), result.brief_summary())
    )
    return [*shown, *terminal, (folder / "performance.csv").read_text("utf-8")]


@pytest.mark.parametrize("engine", ["native", "search"])
def test_a_table_with_no_label_is_never_called_right(tmp_path, engine):
    table = clinic.table(ROWS).drop(columns="label")
    table["a"], table["b"] = table.b.copy(), table.a.copy()
    model = scales.model(classes=("low", "high"))
    result = fannet.audit(model, table, no_label=True, group="site", at=5, engine=engine)
    found = texts(result, tmp_path)
    found.append(str(result.certification.require_certified(1)))
    assert "24 of 48 answers" in found[0]
    for text in found:
        text = re.sub("whether that answer is right|any answer is right|true classes", "", text)
        claims = (
            r"\bright\b|wrong|correct|accura|sensitivity|specificity|AUC|PPV|misclass|true class"
        )
        assert not re.findall(f"(?i).{{0,30}}(?:{claims})", text)


def test_a_search_that_finds_nothing_does_not_reassure(tmp_path):
    result = clinic.audit(ROWS, at=1, engine="search", group="site")
    page = audit_page(result)
    assert "0 of 48 right answers were found to turn wrong. More may." in page
    assert 'class="card holds"' not in page
    assert 'class="card holds"' in audit_page(clinic.audit(ROWS, at=1))


def test_no_expected_level_is_said_to_be_missing(tmp_path):
    for text in np.array(texts(clinic.audit(ROWS), tmp_path))[[0, 2, 3]]:
        assert "No expected error was given" in text
        assert "At the expected error" not in text


def test_errors_and_tolerances_are_in_the_sheets_units(tmp_path):
    sheet = pd.DataFrame({"feature": ["a"], "noise": [10], "unit": "mg/dL", "source": "Leaflet 7"})
    table = clinic.table(ROWS)
    found = texts(fannet.audit(scales.model(), table, noise_file=sheet, step=20), tmp_path)
    for told in ("10 mg/dL, either way", "Leaflet 7", "0.6× (±6 mg/dL)", "1× the stated error"):
        assert told in found[0]
    assert re.search(r"Taken as exact\s+b\b", found[3])
    assert not any("±100%" in text or "error noise" in text for text in found)


def test_tied_votes_are_counted_as_breaks_and_said_to_be():
    table = clinic.table(ROWS).drop(columns="site")
    noisy = table[["a", "b"]] + np.random.default_rng(0).normal(0, 6, (48, 2))
    model = RandomForestClassifier(2, random_state=0).fit(noisy, table.label)
    page = audit_page(fannet.audit(model, table, at=10, max_noise=10))
    assert "A tie may fall either way, and counts as a break" in page


def test_skipped_rows_are_on_the_first_screen():
    table = clinic.table(ROWS)
    table.loc[:2, "a"] = None
    result = fannet.audit(scales.model(), table, group="site", skip_incomplete=True, max_noise=2)
    assert "3 of 48 rows, as incomplete" in to_html(result.brief_summary())
    assert "Rows left out as incomplete" in audit_page(result)


def test_a_gap_is_the_difference_of_its_printed_shares_and_has_one_interval():
    rows = clinic.rows(7, 3, labels=["left"]) + clinic.rows(11, 9, labels=["left"])
    result = clinic.audit(rows + clinic.rows(10, 9, labels=["right"]), max_noise=8)
    detail = result.verdict.findings[0].detail
    assert "(38.9%)" in detail and "(0%)" in detail
    assert size_text(result.losses[0].compared, result.losses[0].quoted) == "38.9 points"
    gate = str(result.require_gap(0))
    assert "is 38.9 points" in gate and "(61.1%)" in gate and "(100%)" in gate
    assert len(re.findall(r"\d to \d+ points", audit_page(result))) == 2  # one a verdict


def test_the_appendix_is_folded_with_one_b_r_and_two_classes_have_no_flip_matrix():
    cells = [[110, 100, 1]] * 2 + [[100, 110, 1], [100, 104, 1], [1, 1, 9], [1, 1, 9]]
    cells[0] = [104, 100, 1]
    cells[3:4] = [[100, 102, 1]]
    table = pd.DataFrame(cells, columns=list("abc")).assign(label=[0, 0, 1, 1, 2, 2])
    model = dense_model([np.eye(3)], [np.zeros(3)], feature_names=list("abc"))
    page = audit_page(fannet.audit(model, table, max_noise=8))
    assert re.search(r"<details>\s*<summary><h2>Appendix", page) and page.count("B_R</th>") == 1
    assert "Which class flips into which" in page
    assert "Which class flips into which" not in audit_page(clinic.audit(ROWS))


def test_more_time_is_not_advised_for_a_row_within_rounding_of_a_tie():
    model = dense_model([[[0], [1]]], [[0, -105]], feature_names=["x"])
    table = pd.DataFrame({"x": [80, 100 - 1e-14, 130], "label": [0, 0, 1]})
    text = to_html(fannet.audit(model, table, at=5, jobs=1).summary())
    assert "1 row came within rounding of a tie" in " ".join(text.split())
    assert "may help" not in " ".join(text.split())


def test_the_median_is_said_to_leave_out_wrong_answers():
    result = fannet.certify(scales.model(), scales.frame(), at=5, jobs=1)
    assert "Median tolerance of right rows" in to_html(result.summary())
