"""The folder that an audit writes: one page to hand on, and the rows' own files."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from fannet.auditing.report.audit import AuditResult, row_columns, sections_of, title_of
from fannet.auditing.report.diagnostic import performance_table
from fannet.auditing.report.overview import meaning_of_noise, overview
from fannet.auditing.report.rows import rows_page
from fannet.certifying.result import Check, Checks, Gate, row_records
from fannet.certifying.tolerance import AUDIT_FILES
from fannet.data.writing import write_table
from fannet.files import check_output, check_writable, write_file
from fannet.report.pages import render
from fannet.reported import Record, save_json
from fannet.study.study import Study
from fannet.study.wording import size_of


def audit_page(result: AuditResult, gate: Gate | None = None) -> str:
    """`report.html`, for people to hand on. It is given totals only, and never a row."""
    study = result.study
    return render(
        "report.html",
        study.model.name,
        study.table.name,
        title=title_of(result),
        today=date.today().isoformat(),
        size=size_of(len(study), int(study.patients.max()) + 1),
        labelled=study.labelled,
        warnings=result.certification.warnings,
        noise=meaning_of_noise(study),
        cards=overview(result, result.verdict, _all_gates(result, gate)),
        answers=result.verdict.answers,
        about=result.about,
        sections=sections_of(result),
    )


def _all_gates(result: AuditResult, gate: Gate | None) -> Gate | None:
    """A `gate` that is handed in joins the result's own, so that neither hides the other."""
    if gate is None or result.gate is None:
        return result.gate if gate is None else gate
    more = gate.checks if isinstance(gate, Checks) else [Check(gate.requirement, gate.failures)]
    return Checks(tuple({str(own): own for own in (*result.gate.checks, *more)}.values()))


def check_folder(folder: Path, study: Study, about: Path | None) -> None:
    """Refuse a folder that cannot take the files, or where one would replace an input."""
    check_writable(folder)
    for name in AUDIT_FILES:
        check_output(folder / name, [*study.files, *filter(None, [about])])


def write_report(
    result: AuditResult, folder: str | os.PathLike[str], gate: Gate | None = None
) -> Path:
    """Write an audit's `AUDIT_FILES` into `folder`, and return the path of `report.html`.

    That page and `performance.csv` hold no patient's values. The other files do, and only their
    owner can read them.
    """
    study, folder = result.study, Path(folder).expanduser()
    check_folder(folder, study, result.options.about)
    report, performance, rows_html, rows_csv, examples_csv, audit_json = (
        folder / name for name in AUDIT_FILES
    )
    save_json(result, audit_json, study.files, _all_gates(result, gate))
    records, added = list(row_records(study, result.certification.outcomes)), row_columns(result)
    broken = [row for row, record in enumerate(records) if record["counterexample"]]
    originals = dict(zip(broken, _originals(study, broken), strict=True))
    write_table(rows_csv, *_rows_table(study, records, added), study.files)
    write_table(examples_csv, *_counterexamples_table(study, records, originals), study.files)
    write_file(rows_html, rows_page(result, records, added, originals), study.files)
    write_table(performance, *performance_table(result), study.files, public=True)
    write_file(report, audit_page(result, gate), study.files, public=True)
    return report


def _originals(study: Study, rows: list[int]) -> list[Record]:
    return study.inputs.named(rows, study.region.centre[rows]) if rows else []


_HeadersAndLines = tuple[Sequence[str], list[list[Any]]]


def _found_keys(study: Study) -> tuple[str, ...]:
    """What the tables say of a counterexample, besides its values."""
    return ("level", "predicted", "cause") if study.plan.errors else ("level", "predicted")


def _rows_table(
    study: Study, records: list[Record], added: dict[str, list[Any]]
) -> _HeadersAndLines:
    own = [key for key in records[0] if key not in ("counterexample", "close_call")]
    found = _found_keys(study)
    lines = [
        [*map(record.get, own), *more, *map((record["counterexample"] or {}).get, found)]
        for record, *more in zip(records, *added.values(), strict=True)
    ]
    return [*own, *added, *(f"counterexample_{key}" for key in found)], lines


def _counterexamples_table(
    study: Study, records: list[Record], originals: dict[int, Record]
) -> _HeadersAndLines:
    """The noisy values stand under the inputs' own names, so that the model can be run on them."""
    inputs = list(_originals(study, [0])[0])
    own = [key for key in ("row", "id", "label") if key in records[0]]
    lines = []
    for row, original in originals.items():
        found = records[row]["counterexample"]
        about = [*map(records[row].get, own), *map(found.get, _found_keys(study))]
        lines.append([*about, *found["input"].values(), *original.values()])

    def apart(name: str) -> str:
        return apart(f"{name}_") if name in inputs else name

    headers = [*own, *(f"counterexample_{key}" for key in _found_keys(study))]
    return [*map(apart, headers), *inputs, *(apart(f"original.{name}") for name in inputs)], lines
