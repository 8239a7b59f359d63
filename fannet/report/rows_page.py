"""`rows.html`: every row, with its counterexample beside its original.

The page holds the rows as data and draws a hundred at a time, so a long table stays quick.
"""

from typing import TYPE_CHECKING, Any

from fannet.auditing.phrases import sampled_text, share_text
from fannet.certifying.figures import Between
from fannet.counting.flips import Method
from fannet.report.pages import render
from fannet.report.records import Record
from fannet.report.wording import tolerance_text

if TYPE_CHECKING:
    from fannet.auditing.result import AuditResult


def rows_page(
    result: "AuditResult",
    records: list[Record],
    added: dict[str, list[Any]],
    originals: dict[int, Record],
) -> str:
    """`added` is from `row_columns`, and `originals` has the inputs of each row that breaks."""
    study, levels = result.study, result.study.levels
    figures, level = result.certification.figures, result.focus
    ends = list(map(Between, figures.proven.tolist(), figures.possible.tolist()))
    tolerances = {own: tolerance_text(own, levels) if own.low >= 0 else "" for own in set(ends)}
    shares = [share if share == share else None for share in added["flips_share"]]
    found = [record["counterexample"] for record in records]

    def column(title: str, cells: list[Any], keys: list[Any] | None = None) -> Record:
        return {"title": title, "cells": cells, "keys": keys}

    def of(key: str) -> list[Any]:
        return [record[key] for record in records]

    columns = [
        column("Row", of("row"), of("row")),
        *([] if study.ids is None else [column("Id", study.ids)]),
        *(column(k.removeprefix("group."), v) for k, v in added.items() if k.startswith("group.")),
        column("True class", of("label")),
        column("Predicted", of("predicted")),
        column("Status", of("status")),
        column("Tolerance", [tolerances[own] for own in ends], of("tolerance")),
        column(
            f"Random noise that breaks it at {levels.text(level)}",
            list(map(_random_text, shares, added["flips_method"], added["flips_high"])),
            shares,
        ),
    ]
    examples = [
        own
        and [
            f"class {own['predicted']} at {levels.text(levels.index_of(own['level']))}",
            list(originals[row].values()),
            list(own["input"].values()),
        ]
        for row, own in enumerate(found)
    ]
    inputs = list(next(iter(originals.values()), ()))
    table = {"columns": columns, "inputs": inputs, "examples": examples, "sorted": len(columns) - 2}
    return render("rows.html", study, table=table)


def _random_text(share: float | None, method: str | None, most: int | None) -> str:
    if share is None:
        return ""
    if method == Method.EXACT or not most:
        return share_text(share)
    return f"{sampled_text(share)} ({method})"
