"""An audit as a whole. To add a figure to it, add a `Section` to `SECTIONS`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from fannet.auditing.result import AuditResult
from fannet.report import counts, curves, diagnostic, features, gap_records, gaps, scope, skipped
from fannet.report.charts import Charts
from fannet.report.document import Block, Text
from fannet.report.overview import overview_blocks
from fannet.report.records import FORMATS, encode
from fannet.report.tolerance import tolerance_record
from fannet.report.verdicts import verdict_summary
from fannet.report.wording import note_blocks, warning_blocks
from fannet.reported import Record, as_blocks, as_frame, as_json, as_record

if TYPE_CHECKING:
    import pandas as pd


class Section(NamedTuple):
    """A part of an audit after the verdict, in every form that it is shown in.

    blocks: its words, tables and charts. `report.html` is handed on, so they hold totals only, and
        no patient's values. A section with no blocks is left out.
    keys: what it adds to the JSON.
    """

    title: str
    blocks: Callable[[AuditResult], Sequence[Block | Charts]]
    keys: Sequence[Callable[[AuditResult], Record]] = ()


def _appendix(result: AuditResult) -> list[Block | Charts]:
    """Its figures rest on proofs, so a search has none."""
    if not result.study.options.traits.proves:
        return []
    return [*gaps.gap_blocks(result), *counts.count_blocks(result)]


SECTIONS = [
    Section("The errors that were assumed", features.error_blocks),
    Section(
        "Results for all patients and each group",
        diagnostic.performance_blocks,
        [diagnostic.performance_keys],
    ),
    Section("Which measurements matter", features.feature_blocks, [features.feature_keys]),
    Section("Classes as the error grows", curves.class_section, [gap_records.class_gap_keys]),
    Section("Groups as the error grows", curves.group_section, [gap_records.group_keys]),
    Section("Rows left out as incomplete", skipped.group_blocks, [skipped.group_keys]),
    Section("What this does and does not show", scope.scope_section),
    Section("Words used here", scope.glossary_section),
    Section(
        "Appendix: the research figures", _appendix, [counts.random_noise_keys, counts.bias_keys]
    ),
]


def title_of(result: AuditResult) -> str:
    return "Robustness audit" if result.study.options.traits.proves else "Robustness search"


def _opening(result: AuditResult) -> list[Block]:
    model, data = (Path(own.name).name for own in (result.study.model, result.study.table))
    return [
        Text(f"{title_of(result)} of {model} on {data}", "title"),
        *warning_blocks(result.certification.warnings),
        *overview_blocks(result),
    ]


def brief_summary(result: AuditResult) -> list[Block]:
    """About one screen: the answer, the verdicts, and what qualifies them."""
    second = result.certification.cross_check
    return [
        *_opening(result),
        *verdict_summary(result.verdict, brief=True),
        *note_blocks(result.study.notes),
        *([] if second is None else second.summary()),
    ]


@as_blocks.register(AuditResult)
def audit_summary(result: AuditResult) -> list[Block]:
    """All that the page says, in its order, without the charts."""
    blocks = [*_opening(result), *result.verdict.summary()]
    if result.about:
        blocks += [
            Text("About this model", "title"),
            *map(Text, filter(None, result.about.splitlines())),
        ]
    for section in SECTIONS:
        if own := [block for block in section.blocks(result) if not isinstance(block, Charts)]:
            blocks += [Text(section.title, "title"), *own]
    return blocks


@as_record.register(AuditResult)
def audit_record(result: AuditResult) -> Record:
    """The record of `certify`, with the verdict, the sections' keys, and more on each row."""
    record = tolerance_record(result.certification)
    rows = _audited_rows(result, record.pop("rows"))
    record |= {"format": FORMATS["audit"], "verdict": result.verdict.to_dict()}
    record["about"] = result.about or None
    for keys in (keys for section in SECTIONS for keys in section.keys):
        record |= keys(result)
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
    groups = gaps.group_columns(group.grouping for group in result.groups)
    found = [own and own[level - 1] for own in map(result.flips.of, range(len(study)))]
    return {
        **{name: cells.tolist() for name, cells in groups.items()},
        "flips_level": [count and study.levels[level] for count in found],
        "flips_low": [count and count.low for count in found],
        "flips_high": [count and count.high for count in found],
        "flips_share": result.flips.shares.estimate[:, level - 1].tolist(),
        "flips_method": [count and count.method.value for count in found],
    }
