import csv
import json
import re

import numpy as np
import pandas as pd
import pytest

import fannet
from fannet.auditing.report.folder import write_report
from tests import scales
from tests.auditing import clinic
from tests.report import chromium

SCRIPT = "</script><script>document.title='run'</script>"
IMAGE = "<img src=x>"
FORMULA = "=1+1"
ROWS = 130


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """An audit whose names would be markup or formulas, and its table and folder."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("report")
    frame = pd.DataFrame(random.uniform(700, 999, (ROWS, 2)).round(4), columns=[IMAGE, FORMULA])
    frame["who"] = [f"@patient-{k}" for k in range(ROWS)]
    frame["<b>site"] = random.choice([SCRIPT, "+A1"], ROWS)
    frame["label"] = np.where(frame[IMAGE] > frame[FORMULA] + 9, SCRIPT, "=2+2")
    frame.to_csv(folder / "test.csv", index=False)
    model = scales.model([IMAGE, FORMULA], [SCRIPT, "=2+2"])
    (folder / "about.txt").write_text(f"Version 2\n\n{IMAGE} <i>intended use", "utf-8-sig")
    options = {"id": "who", "group": "<b>site", "about": folder / "about.txt"}
    result = fannet.audit(model, folder / "test.csv", at=5, jobs=1, **options)
    write_report(result, folder)
    return result, frame, folder


def test_the_report_holds_no_patients_values_nor_folders(audited):
    result, frame, folder = audited
    page = (folder / "report.html").read_text("utf-8")
    assert not any(str(value) in page for value in frame[[IMAGE, FORMULA, "who"]].to_numpy().flat)
    assert str(folder) not in page
    assert result.study.table.digest in page


@pytest.mark.parametrize("name", ["report.html", "rows.html"])
def test_a_page_needs_no_other_file(audited, name):
    page = (audited[2] / name).read_text("utf-8")
    assert not re.search(r'https?:|src="|url\(|@import|href="(?!data:|#)', page)


@pytest.mark.parametrize("name", ["rows.csv", "counterexamples.csv", "performance.csv"])
def test_no_cell_is_a_formula(audited, name):
    with (audited[2] / name).open(encoding="utf-8", newline="") as file:
        cells = [cell for line in csv.reader(file) for cell in line]
    assert "'=2+2" in cells
    assert not any(cell.startswith(("=", "+", "@")) for cell in cells)


def test_the_json_file_is_the_result(audited):
    result, _, folder = audited
    assert json.loads((folder / "audit.json").read_text()) == result.to_dict()


def test_counterexamples_replay_and_stand_beside_their_originals(audited):
    result, frame, folder = audited
    found = pd.read_csv(folder / "counterexamples.csv")
    assert len(found) == result.study.correct.sum()
    replayed = result.study.model.predict(found[[IMAGE, f"'{FORMULA}"]].to_numpy())
    assert (replayed != result.study.labels[found.row]).all()
    assert found[f"original.{FORMULA}"].tolist() == frame[FORMULA][found.row].tolist()


@pytest.mark.parametrize(
    "rows",
    [clinic.rows(2, clinic.WRONG), clinic.rows(1, 30, labels=["left"]), clinic.rows(2, 0)],
    ids=["no correct row", "one row that never breaks", "nothing certified"],
)
def test_a_report_with_undefined_figures_is_written(tmp_path, rows):
    page = write_report(clinic.audit(rows, group="site"), tmp_path).read_text("utf-8")
    assert "undefined" in page
    assert not re.search(r"\b(nan|inf|None)\b", page)


def test_the_report_fits_a_phone_and_keeps_names_as_text(audited):
    found = chromium.evaluate(
        audited[2] / "report.html",
        """const all = (selector) => [...document.querySelectorAll(selector)];
        return {
          markup: all("main script, main img").length,
          text: document.querySelector("main").innerText,
          overflow: document.documentElement.scrollWidth - innerWidth,
          lines: all(".plot path[stroke-width]").map((line) => line.getBBox().width),
        };""",
        width=360,
    )
    assert (found["markup"], found["overflow"] > 0) == (0, False)
    assert all(text in found["text"] for text in (SCRIPT, IMAGE, FORMULA, "<b>site"))
    assert f"Version 2\n\n{IMAGE} <i>intended use" in found["text"]
    assert len(found["lines"]) == 8
    assert min(found["lines"]) > 300


def test_the_report_prints(audited, tmp_path):
    chromium.run(audited[2] / "report.html", f"--print-to-pdf={tmp_path / 'report.pdf'}")
    assert 2 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 9


def test_the_rows_page_draws_itself_as_written(audited):
    page = chromium.run(audited[2] / "rows.html", "--dump-dom")
    assert f"1 to 100 of {ROWS}" in page
    assert "<title>Rows of test.csv</title>" in page
    assert "<td>&lt;img src=x&gt;</td>" in page


def test_the_rows_page_sorts_pages_and_filters(audited):
    result, frame, folder = audited
    found = chromium.evaluate(
        folder / "rows.html",
        """const get = (id) => document.getElementById(id);
        const shown = () => [...document.querySelectorAll("#rows > tbody > tr:not(.values)")]
          .map((line) => +line.cells[0].textContent);
        const weakest = shown();
        const values = [...document.querySelector(".values tbody").rows[0].cells];
        const sorter = document.querySelector("th [role=button]");
        sorter.click(); sorter.click(); get("next").click();
        const last = shown();
        get("filter").value = "PATIENT-12"; get("filter").dispatchEvent(new Event("input"));
        return {weakest, last, filtered: shown(), values: values.map((c) => c.textContent)};""",
    )
    proven = result.certification.figures.proven
    assert proven[found["weakest"]].tolist() == sorted(proven[proven >= 0])[:100]
    assert found["last"] == list(range(29, -1, -1))
    assert found["filtered"] == [*range(129, 119, -1), 12]
    row = found["weakest"][0]
    noisy = result.certification.outcomes[row].broken.point[0]
    assert list(map(float, found["values"][1:3])) == pytest.approx([frame[IMAGE][row], noisy])
