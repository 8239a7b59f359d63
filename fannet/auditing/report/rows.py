"""`rows.html`: every row of an audit, with its counterexample."""

from typing import Any

from fannet.auditing.report.audit import AuditResult
from fannet.certifying.outcomes import Between, Status
from fannet.certifying.wording import first_break_text, tolerance_text
from fannet.counting import Method
from fannet.regions.levels import Levels
from fannet.report.pages import render
from fannet.reported import Record, finite
from fannet.study.wording import sampled_text, share_text

_STATUSES = {
    Status.DECIDED: "its tolerance is known exactly",
    Status.BORDERLINE: "it comes so near a tie that the computer's rounding could settle it",
    Status.TIE: "its tolerance ends at a tied vote or on a cut, which may fall either way",
    Status.TIMEOUT: "time ran out, so its tolerance is open, and lies in the range given",
    Status.UNKNOWN: "the engine could not settle it, so its tolerance lies in the range given",
    Status.MISCLASSIFIED: "the model is wrong even without noise",
}


def rows_page(
    result: AuditResult,
    records: list[Record],
    added: dict[str, list[Any]],
    originals: dict[int, Record],
) -> str:
    """`rows.html`: every row, with its counterexample beside its original.

    The page holds the rows as data and draws a hundred at a time, so a long table stays quick.
    `added` is from `row_columns`, and `originals` has the inputs of each row that breaks.
    """
    study, levels, proves = result.study, result.study.levels, result.study.options.traits.proves
    figures, level = result.certification.figures, result.focus
    ends = list(map(Between, figures.proven.tolist(), figures.possible.tolist()))
    limits = {own: _limit_text(own, levels, proves) for own in set(ends)}
    order = figures.proven if proves else figures.possible
    shares = [finite(share) for share in added["flips_share"]]
    least, _, most = (part[:, level - 1].tolist() for part in result.flips.shares)

    def column(title: str, cells: list[Any], keys: list[Any] | None = None) -> Record:
        return {"title": title, "cells": cells, "keys": keys}

    def choice(title: str, cells: list[Any]) -> Record:
        return column(title, cells) | {"choice": True}

    def of(key: str) -> list[Any]:
        return [record[key] for record in records]

    columns = [
        column("Row", of("row"), of("row")),
        *([] if study.ids is None else [column("Id", study.ids)]),
        *(choice(k.removeprefix("group."), v) for k, v in added.items() if k.startswith("group.")),
        *([choice("True class", of("label"))] if study.labelled else []),
        choice("Model's answer", of("predicted")),
        *([choice("Status", of("status"))] if proves else []),
        column(
            "Tolerance" if proves else "Found to break at",
            [limits[own] for own in ends],
            [key if key >= 0 else None for key in order.tolist()],
        ),
        column(
            f"Random noise that breaks it at {levels.short(level)}",
            list(map(_random_text, shares, added["flips_method"], least, most)),
            shares,
        ),
    ]
    examples = [
        found and _example(found, originals[row], levels)
        for row, found in enumerate(of("counterexample"))
    ]
    inputs = list(next(iter(originals.values()), ()))
    table = {"columns": columns, "inputs": inputs, "examples": examples, "sorted": len(columns) - 2}
    present = set(of("status"))
    statuses = {own.value: told for own, told in _STATUSES.items() if own in present}
    return render(
        "rows.html",
        study.model.name,
        study.table.name,
        table=table,
        statuses=statuses if proves else None,
        multiples=levels.kind == "file",
        events=bool(study.region.events),
    )


def _limit_text(bounds: Between, levels: Levels, proves: bool) -> str:
    if bounds.low < 0:
        return ""
    if proves:
        return tolerance_text(bounds, levels).replace(" the stated error", "")
    return first_break_text(bounds, levels)


def _example(found: Record, original: Record, levels: Levels) -> list[Any]:
    """What happens, its cause if known, and `[input, recorded, noisy]` for each changed input."""
    pairs = enumerate(zip(original.values(), found["input"].values(), strict=True))
    return [
        f"class {found['predicted']} at {levels.short(levels.index_of(found['level']))}",
        found.get("cause"),
        [[j, old, new] for j, (old, new) in pairs if old != new],
    ]


def _random_text(share: float | None, method: str | None, least: float, most: float) -> str:
    if share is None:
        return ""
    if method == Method.EXACT or not most:
        return share_text(share)
    return f"{sampled_text(share)} ({method}, {share_text(least)} to {share_text(most)})"
