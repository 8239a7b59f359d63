"""An audit as a whole. To add a figure to it, add a `Section` to `SECTIONS`."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from fannet.auditing.result import AuditResult
from fannet.report import counts, gaps, searched, skipped
from fannet.report.document import Block, Grid, Text
from fannet.report.records import FORMATS, encode
from fannet.report.tolerance import class_blocks, closing_blocks, headline, tolerance_record
from fannet.report.wording import warning_blocks
from fannet.reported import (
    Record,
    as_blocks,
    as_frame,
    as_json,
    as_record,
)

if TYPE_CHECKING:
    import pandas as pd


class Section(NamedTuple):
    """Some figures of an audit, in every form that it is shown in.

    keys: what they add to the JSON.
    blocks: their words and tables, for the terminal, a notebook and `report.html`. That page is
        handed on, so they hold totals only, and no patient's values.
    in_template: whether `templates/report.html` lays them out itself, in place of `blocks`.
    """

    keys: Callable[[AuditResult], Record]
    blocks: Callable[[AuditResult], list[Block]]
    in_template: bool = False


SECTIONS = [
    Section(gaps.class_gap_keys, gaps.class_gap_blocks, in_template=True),
    Section(gaps.group_keys, gaps.group_blocks, in_template=True),
    Section(counts.random_noise_keys, counts.random_noise_blocks, in_template=True),
    Section(counts.bias_keys, counts.bias_blocks, in_template=True),
    Section(counts.sensitivity_keys, counts.sensitivity_blocks, in_template=True),
    Section(skipped.group_keys, skipped.group_blocks),
]


@as_blocks.register(AuditResult)
def audit_summary(result: AuditResult) -> list[Block]:
    study, certified = result.study, result.certification
    if not study.options.traits.proves:
        title = Text(f"Robustness search of {study.model.name} on {study.table.name}", "title")
        return [title, *searched.audit_blocks(result), *result.verdict.summary()]
    return [
        Text(f"Robustness audit of {study.model.name} on {study.table.name}", "title"),
        *warning_blocks(certified.warnings),
        Grid((), headline(study, certified.outcomes, certified.figures), "<<"),
        *class_blocks(study, certified.figures),
        *(block for section in SECTIONS for block in section.blocks(result)),
        *closing_blocks(certified),
        *result.verdict.summary(),  # last, where a terminal leaves it in view
    ]


@as_record.register(AuditResult)
def audit_record(result: AuditResult) -> Record:
    """The record of `certify`, with the verdict, the sections' keys, and more on each row."""
    record = tolerance_record(result.certification)
    rows = _audited_rows(result, record.pop("rows"))
    record |= {"format": FORMATS["audit"], "verdict": result.verdict.to_dict()}
    for section in SECTIONS:
        record |= section.keys(result)
    return record | {"rows": rows}


def _audited_rows(result: AuditResult, rows: Iterator[Record]) -> Iterator[Record]:
    groupings = [group.grouping for group in result.groups]
    for row, certified in enumerate(rows):
        own = certified | counts.row_counts_record(result.flips, row)
        if result.kept is not None:
            own["groups"] = [each.names[each.codes[row]] for each in groupings]
            ends = result.kept.proven[row], result.kept.possible[row]
            own["keeps_prediction"] = [result.study.levels[level] for level in ends]
        yield own


@as_json.register(AuditResult)
def write_audit(result: AuditResult, file: TextIO, added: Record) -> None:
    """The rows come last, each on a line of its own."""
    record = audit_record(result) | added
    rows, separator = record.pop("rows"), "\n"
    file.write(encode(record).removesuffix("}") + ', "rows": [')
    for row in rows:
        file.write(separator + encode(row))
        separator = ",\n"
    file.write("]}\n")


@as_frame.register(AuditResult)
def audit_frame(result: AuditResult) -> "pd.DataFrame":
    """One line for each row: that of `certify`, with its groups and its count."""
    import pandas as pd

    frame = result.certification.to_frame()
    added = pd.DataFrame(row_columns(result))
    split = frame.columns.get_loc("counterexample_level")
    return pd.concat([frame.iloc[:, :split], added, frame.iloc[:, split:]], axis="columns")


def row_columns(result: AuditResult) -> dict[str, list[Any]]:
    """Each row's groups, and its count at `at`, or else at the highest level."""
    study, level = result.study, result.focus
    columns: dict[str, list[Any]] = {}
    for grouping in (group.grouping for group in result.groups):
        name = f"group.{grouping.title}"
        while name in columns:  # one column, cut in several ways
            name += "'"
        columns[name] = [grouping.names[code] for code in grouping.codes.tolist()]
    found = [own and own[level - 1] for own in map(result.flips.of, range(len(study)))]
    return columns | {
        "flips_level": [count and study.levels[level] for count in found],
        "flips_low": [count and count.low for count in found],
        "flips_high": [count and count.high for count in found],
        "flips_share": result.flips.shares.estimate[:, level - 1].tolist(),
        "flips_method": [count and count.method.value for count in found],
    }
