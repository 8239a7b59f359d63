"""An audit's JSON, and the columns that it adds to a table of rows."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from fannet.auditing.gaps import Comparison, Gap
from fannet.auditing.groups import GroupBias, Parity
from fannet.auditing.phrases import why_undefined
from fannet.certifying.gate import Gate
from fannet.regions.levels import Levels
from fannet.report.counts import row_counts_record
from fannet.report.records import Record, figures_record, tally_record

if TYPE_CHECKING:
    from fannet.auditing.result import AuditResult

FORMAT = 2


def audit_record(result: "AuditResult") -> Record:
    """The JSON object. Its `rows` come last, as an iterator, since their counts take much room."""
    levels, record = result.study.levels, result.certification.to_dict()
    rows = _audited_rows(result, record.pop("rows"))
    return record | {
        "format": FORMAT,
        "verdict": result.verdict.to_dict(),
        "class_gap": comparison_record(result.class_gap, levels),
        "class_gap_among_correct": comparison_record(
            result.class_gap_among_correct, levels, kind="correct "
        ),
        "groups": [_group_record(result, group) for group in result.groups],
        "counts": result.flips.to_dict(),
        "bias": result.bias.to_dict(),
        "sensitivity": [
            {
                "feature": name,
                **tally_record(figures, levels),
                "lean": result.bias.lean[name]._asdict(),
            }
            for name, figures in result.sensitivity.items()
        ],
        "rows": rows,
    }


def _audited_rows(result: "AuditResult", rows: list[Record]) -> Iterator[Record]:
    groupings = [group.grouping for group in result.groups]
    for row, certified in enumerate(rows):
        own = certified | row_counts_record(result.flips, row)
        if result.kept is not None:
            own["groups"] = [each.names[each.codes[row]] for each in groupings]
            ends = result.kept.proven[row], result.kept.possible[row]
            own["keeps_prediction"] = [result.study.levels[level] for level in ends]
        yield own


def write_json(result: "AuditResult", file: TextIO, gate: Gate | None = None) -> None:
    """Write `result.to_dict()`, and the `gate` if there is one, with one row to a line."""
    record = audit_record(result) | ({} if gate is None else {"gate": gate.to_dict()})
    rows, encode = record.pop("rows"), json.JSONEncoder(allow_nan=False).encode
    file.write(encode(record).removesuffix("}") + ', "rows": [')
    file.writelines(f"{',' * bool(k)}\n{encode(row)}" for k, row in enumerate(rows))
    file.write("]}\n")


def comparison_record(
    comparison: Comparison, levels: Levels, stratum: int | None = None, kind: str = ""
) -> Record:
    """The gap at `at`, or else the largest; then that with no noise, and that at each level."""
    widest = comparison.widest(stratum)
    gaps = [comparison.gap(level, stratum) for level in range(levels.top + 1)]
    by_level = [_gap_record(comparison, gap, levels) for gap in gaps]
    return {
        "state": "defined" if widest else "undefined",
        "reason": None if widest else why_undefined(comparison, stratum, kind),
        **_gap_record(comparison, widest, levels),
        "confidence": comparison.confidence,
        "without_noise": by_level[0],
        "by_level": by_level[1:],
    }


def _gap_record(comparison: Comparison, gap: Gap | None, levels: Levels) -> Record:
    names, strata = comparison.groups.names, comparison.strata
    differs = gap if gap and gap.size.high else None
    return {
        "level": gap and levels[gap.level],
        "gap": gap and list(gap.size),
        "interval": gap and list(gap.interval),
        "weaker": differs and names[differs.weaker],
        "stronger": differs and names[differs.stronger],
        **({"class": differs and strata.names[differs.stratum]} if len(strata) > 1 else {}),
    }


def _group_record(result: "AuditResult", bias: GroupBias) -> Record:
    study, grouping = result.study, bias.grouping
    levels, classes = study.levels, study.model.classes
    members = []
    for k, name in enumerate(grouping.names):
        rows = grouping.codes == k
        prevalence = (bias.gap.rows[:, k] / rows.sum()).tolist()
        figures = figures_record(study, result.certification.figures, rows)
        members.append(
            {
                "name": name,
                "patients": len(np.unique(study.patients[rows])),
                "prevalence": dict(zip(classes, prevalence, strict=True)),
                "frozen_share": bias.frozen[k],
                "reason": None if figures["correct"] else "no row is right without noise",
                **figures,
            }
        )
    return {
        "name": grouping.title,
        "columns": [
            {"name": study.table.names[column], "cuts": list(cuts)}
            for column, cuts in grouping.terms
        ],
        "groups": members,
        "group_gap": comparison_record(bias.gap, levels),
        "group_gap_among_correct": comparison_record(
            bias.gap.among_correct, levels, kind="correct "
        ),
        "parity": {label: _parity_record(bias, own, levels) for label, own in bias.parity.items()},
    }


def _parity_record(bias: GroupBias, parity: Parity, levels: Levels) -> Record:
    base_rate_gap = _gap_record(parity.base_rates, parity.base_rate_gap, levels)
    del base_rate_gap["level"]
    return {
        "drdp": comparison_record(parity.drdp, levels),
        "base_rate_gap": base_rate_gap,
        "dreo": comparison_record(bias.gap, levels, parity.positive),
    }


def row_columns(result: "AuditResult") -> dict[str, list[Any]]:
    """Each row's groups, and its count at `at`, or else at the highest level."""
    study, level = result.study, result.focus
    columns: dict[str, list[Any]] = {}
    for grouping in (group.grouping for group in result.groups):
        name = f"group.{grouping.title}"
        while name in columns:  # one column, cut in several ways
            name += "'"
        columns[name] = [grouping.names[code] for code in grouping.codes.tolist()]
    counts = [own and own[level - 1] for own in map(result.flips.of, range(len(study)))]
    return columns | {
        "flips_level": [count and study.levels[level] for count in counts],
        "flips_low": [count and count.low for count in counts],
        "flips_high": [count and count.high for count in counts],
        "flips_share": result.flips.shares.estimate[:, level - 1].tolist(),
        "flips_method": [count and count.method.value for count in counts],
    }
