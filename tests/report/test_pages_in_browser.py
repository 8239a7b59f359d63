"""The pages as Chromium shows them: wide, on a phone and on paper."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import fannet
from fannet.importers.writer import dense_model
from tests import scales
from tests.auditing import clinic
from tests.auditing.test_verdict import with_open_rows
from tests.prerequisites import require
from tests.report import chromium

ALL = "const all = (selector) => [...document.querySelectorAll(selector)];"
LAYOUT = f"""{ALL}
return {{
  text: document.querySelector("main").innerText,
  overflow: document.documentElement.scrollWidth - innerWidth,
  unmarked: all(".scroll").filter((box) => box.scrollWidth > box.clientWidth + 1
    && !getComputedStyle(box).backgroundImage.includes("gradient")).length,
  clipped: all(".even td, .even th").filter((c) => c.scrollWidth > c.clientWidth + 1).length,
  deadLinks: all("nav a").filter((a) => !document.querySelector(a.getAttribute("href"))).length,
  links: all("nav a").length,
  legends: all(".legend").map((legend) => [...legend.children].map(
    (item) => [item.textContent, item.querySelector("path").getAttribute("stroke")])),
  answerEnds: document.querySelector("section").getBoundingClientRect().bottom,
}};"""
ROWS = f"""{ALL}
const get = (id) => document.getElementById(id);
const titles = all("#rows > thead th").map((th) => th.textContent);
const shown = (title) => all("#rows > tbody > tr:not(.values)").map(
  (line) => line.cells[titles.indexOf(title)].textContent);
const sortBy = (title) => all("#rows > thead [role=button]")[titles.indexOf(title)].click();
"""


def layout(page, width=390):
    found = chromium.evaluate(page, LAYOUT, width)
    assert found["overflow"] <= 0
    assert (found["unmarked"], found["clipped"], found["deadLinks"]) == (0, 0, 0)
    assert found["links"] > 2
    assert not re.search(r"\b(nan|inf|None(?! of))\b", found["text"])
    return found


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    """Classes and groups named 0 and 1, ids, missing values, a fixed input and a failed gate."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("coded")
    frame = pd.DataFrame(random.uniform(80, 120, (130, 3)), columns=list("abc"))
    labels = (frame.a + random.normal(0, 3, 130) > frame.b).astype(int)
    frame.loc[::9, "a"] = None
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(frame, labels)
    frame = frame.assign(who=np.arange(130) // 2, sex=[0, 0, 1, 1, 1] * 26, label=labels)
    result = fannet.audit(model, frame, id="who", group="sex", fixed="c", at=5, max_noise=20)
    fannet.write_report(result, folder, result.require_gap(0))
    return result, folder


def test_the_first_screen_answers_the_question_and_the_words_are_explained(coded):
    found = layout(coded[1] / "report.html", width=1200)
    assert found["answerEnds"] < 900
    order = ["130 rows from 65 patients", "can turn wrong", "FAILED", "Sensitivity (class 1)"]
    order += ["Taken as exact\tc", "Missing values", "Whom does noise harm?", "Contents"]
    order += ["with no missing cell", "Decided, borderline"]
    assert sorted(order, key=found["text"].index) == order
    assert "DRDP" not in found["text"]  # it is folded away
    glossary = found["text"].split("Words used here")[-1].split("Appendix")[0].lower()
    assert all(word in glossary for word in ("row\t", "open\t", "points\t", "decided, borderline"))
    names = [name for legend in found["legends"] for name, _ in legend]
    assert all(name.startswith(("class ", "sex ")) for name in names)


def test_a_phone_shows_warnings_open_rows_and_an_unfinished_run(tmp_path):
    result = with_open_rows(clinic.rows(12, 10) + clinic.rows(1, 3), [0, 2], at=5)
    result = replace(result, certification=replace(result.certification, unfinished=True))
    text = layout(fannet.write_report(result, tmp_path))["text"]
    order = ["UNFINISHED", "2 to 4 of 26 right answers", "2 rows are open", "76.9% to 92.3%"]
    assert sorted(order, key=text.index) == order


def test_ten_classes_have_ten_colours_and_fit_a_phone(tmp_path):
    names = list("abcdefghij")
    table = pd.DataFrame(100 + 9 * np.eye(10), columns=names).assign(label=range(10))
    model = dense_model([np.eye(10)], [np.zeros(10)], feature_names=names)
    result = fannet.audit(model, table, max_noise=5, at=5, features="a,b,c", counts="sampled")
    found = layout(fannet.write_report(result, tmp_path))
    assert len({colour for _, colour in found["legends"][0]}) == 10


def test_the_comparison_fits_a_phone(tmp_path):
    other = dense_model(
        [[[1, 0], [0, 1.05]]], [[0, 0]], feature_names="ab", class_names=scales.CLASSES
    )
    table = clinic.table(clinic.rows(12, 9, "A") + clinic.rows(12, 5, "B"))
    result = fannet.compare({"old": scales.model(), "<b>new": other}, table, at=5, group="site")
    result.write(tmp_path, None)
    assert "From old to <b>new" in layout(tmp_path / "comparison.html")["text"]


def test_rows_can_be_chosen_by_a_numeric_class_and_keep_their_order_of_tolerance(coded):
    result, folder = coded
    found = chromium.evaluate(
        folder / "rows.html",
        ROWS
        + """sortBy("True class");
        const sorted = shown("Row").map(Number);
        const select = all("label").find((l) => l.textContent.startsWith("True class")).control;
        select.value = "1"; select.dispatchEvent(new Event("change"));
        const chosen = shown("Row").map(Number);
        const example = document.querySelector(".values").innerText;
        get("filter").value = "misclassified"; dispatchEvent(new Event("pageshow"));
        return {sorted, chosen, example, back: shown("Status"), text: document.body.innerText};""",
    )
    labels, proven = result.study.labels, result.certification.figures.proven
    keys = list(zip(labels, np.where(proven < 0, 99, proven), strict=True))
    assert [keys[row] for row in found["sorted"]] == sorted(keys)[:100]
    assert sorted(found["chosen"]) == np.flatnonzero(labels == 1).tolist()
    assert set(found["back"]) == {"misclassified"}
    assert "Unchanged: " in found["example"] and "\nc\t" not in found["example"]
    assert "Decided: its tolerance is known exactly" in found["text"]


def test_rows_print_whole_with_headings_on_every_sheet(coded, tmp_path):
    require(shutil.which("pdftotext"), "pdftotext is not on the PATH")
    chromium.run(coded[1] / "rows.html", f"--print-to-pdf={tmp_path / 'rows.pdf'}")
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "rows.pdf", "-"], text=True)
    sheets = text.split("\f")[:-1]
    assert len(sheets) > 1 and all("Tolerance" in sheet for sheet in sheets)
    assert {int(row) for row in re.findall(r"(?m)^\s*(\d+) +\d+ +[01] ", text)} == set(range(130))


def test_ten_thousand_rows_are_paged_and_the_button_keeps_the_focus(tmp_path):
    result = clinic.audit(clinic.rows(4900, 30) + clinic.rows(100, 1), max_noise=2)
    page = fannet.write_report(result, tmp_path).with_name("rows.html")
    found = chromium.evaluate(
        page,
        ROWS
        + """get("next").focus(); get("next").click(); get("previous").focus();
        get("previous").click(); get("previous").click();
        return [get("place").textContent, shown("Row").length, document.activeElement.id,
          get("previous").disabled, document.documentElement.scrollWidth > innerWidth];""",
        width=390,
    )
    assert found == ["1 to 100 of 10,000", 100, "previous", False, False]


LONG = "St_Bartholomews_University_Hospital_Nephrology_Outpatients"


@pytest.fixture(scope="module")
def long_named(tmp_path_factory):
    """An audit and a comparison of seven models, with long ids, groups and names."""
    folder = tmp_path_factory.mktemp("long")
    table = clinic.table(clinic.rows(3, 9, f"{LONG}_A") + clinic.rows(3, 5, f"{LONG}_B"))
    table["who"] = [f"{'7F3A9C' * 9}{k:02}" for k in range(len(table))]
    table["sex"] = ["male", "female"] * (len(table) // 2)
    options = {"id": "who", "group": ["site", "sex", "site+sex"], "at": 5}
    fannet.write_report(fannet.audit(scales.model(), table, **options), folder)
    models = {f"{LONG}_{k}.onnx": scales.model() for k in range(7)}
    fannet.compare(models, table, out=folder, **options)
    return table, folder


def on_paper(page, script=""):
    """What `script` returns with the styles for print, across A4. Nothing may stick out."""
    copy = page.with_name(f"paper-{page.name}")
    source = page.read_text("utf-8").replace("@media screen", "@media speech")
    copy.write_text(source.replace("@media print", "@media all"), "utf-8")
    overflow, found = chromium.evaluate(
        copy,
        f"""const found = (() => {{ {script} }})();
        return [document.documentElement.scrollWidth - innerWidth, found];""",
        width=680,
    )
    assert overflow <= 0
    return found


def test_long_names_push_no_column_of_a_comparison_off_the_sheet(long_named):
    text = on_paper(long_named[1] / "comparison.html", "return document.body.innerText")
    assert f"{LONG}_6.onnx" in text


def test_rows_with_long_names_print_whole_with_the_values_that_were_unfolded(long_named):
    table, folder = long_named
    found = on_paper(
        folder / "rows.html",
        ROWS
        + """const rows = shown("Row").map(Number);
        for (const k of [0, 2, 4]) all("summary")[k].click();
        sortBy("Row"); dispatchEvent(new Event("beforeprint"));
        const values = all(".values").map((line) => [line.previousSibling.cells[0].textContent,
          line.querySelector("th").textContent, line.querySelector("td.right").textContent]);
        return {chosen: [rows[2], rows[4]], values, ids: shown("Id")};""",
    )
    assert found["ids"] == table.who.tolist()
    assert [(int(row), title, float(value)) for row, title, value in found["values"]] == [
        (row, f"Input of row {row}", pytest.approx(table.iloc[row, 0]))
        for row in sorted(found["chosen"])
    ]


def test_unfolded_values_stay_in_sight_and_the_search_takes_words_from_their_start(long_named):
    table, folder = long_named
    found = chromium.evaluate(
        folder / "rows.html",
        ROWS
        + """const box = document.querySelector(".scroll"); box.scrollLeft = 9999;
        const { left, right } = document.querySelector(".values table").getBoundingClientRect();
        const inSight = box.scrollLeft > 200 && left >= 0 && right <= innerWidth;
        const search = (text) => { get("filter").value = text;
          get("filter").dispatchEvent(new Event("input")); return shown("sex"); };
        const noisy = all(".values td.right")[1].textContent;
        return {inSight, male: search("Male"), noisy: search(noisy), odd: search("(["),
          outcome: search(" at ±6%")};""",
        width=900,
    )
    assert found["inSight"] and found["noisy"] and not found["odd"]
    assert found["male"] == ["male"] * (len(table) // 2)
    assert len(found["outcome"]) == len(table) // 2
