"""An audit as a whole. To add a figure to it, add a `Section` to `SECTIONS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from fannet.auditing.grouping import group_columns
from fannet.auditing.options import AuditOptions
from fannet.auditing.report.bands import move_keys
from fannet.auditing.report.counts import count_blocks, count_keys
from fannet.auditing.report.diagnostic import performance_blocks, performance_keys
from fannet.auditing.report.features import error_blocks, feature_blocks, feature_keys
from fannet.auditing.report.gaps import (
    class_gap_keys,
    class_section,
    gap_blocks,
    group_keys,
    group_section,
)
from fannet.auditing.report.gates import check
from fannet.auditing.report.overview import meaning_of_noise, overview
from fannet.auditing.report.scope import (
    glossary_section,
    scope_section,
    skipped_blocks,
    skipped_keys,
)
from fannet.auditing.report.verdicts import Finding, Verdict
from fannet.auditing.requirements import check_classes, gap_rule, read_requirements
from fannet.auditing.result import Audit, Judgement
from fannet.certifying.result import Checks
from fannet.errors import InputError
from fannet.report.document import Block, Text, TextTable
from fannet.report.pages import Charts
from fannet.reported import FORMATS, Record, Reported, encode, gate_keys
from fannet.study.wording import note_blocks, warning_blocks

if TYPE_CHECKING:
    import pandas as pd


class Section(NamedTuple):
    """A part of an audit after the verdict, in every form that it is shown in.

    blocks: its words, tables and charts. `report.html` is handed on, so they hold totals only, and
        no patient's values. A section with no blocks is left out.
    keys: what it adds to the JSON.
    folded: whether a page shows only its title, until that is clicked.
    """

    title: str
    blocks: Callable[[Audit], Sequence[Block | Charts]]
    keys: Sequence[Callable[[Audit], Record]] = ()
    folded: bool = False


def _appendix(result: Audit) -> list[Block | Charts]:
    """Its figures rest on proofs, so a search has none. They rank classes, which bands are not."""
    if not result.study.options.traits.proves or result.study.model.bands:
        return []
    return [*gap_blocks(result), *count_blocks(result)]


SECTIONS = [
    Section("The errors that were assumed", error_blocks),
    Section(
        "Results for all patients and each group",
        performance_blocks,
        [performance_keys, move_keys],
    ),
    Section("Which measurements matter", feature_blocks, [feature_keys]),
    Section("Classes as the error grows", class_section, [class_gap_keys]),
    Section("Groups as the error grows", group_section, [group_keys]),
    Section("Rows left out as incomplete", skipped_blocks, [skipped_keys]),
    Section("What this does and does not show", scope_section),
    Section("Words used here", glossary_section),
    Section("Appendix: the research figures", _appendix, [count_keys], folded=True),
]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AuditResult(Audit, Reported):
    """An `Audit`, with its verdict, its gate, its words and its JSON."""

    @cached_property
    def verdict(self) -> Verdict:
        def findings(judgements: list[Judgement]) -> tuple[Finding, ...]:
            study = self.study
            run = study.levels, self.only_class, not study.options.traits.proves, study.labelled
            banded = bool(study.model.bands)
            return tuple(Finding(each, *run, banded and not k) for k, each in enumerate(judgements))

        return Verdict(findings(self.losses), findings(self.baselines))

    @cached_property
    def gate(self) -> Checks | None:
        """The gate that the option `require` asked for, if it did. It is true if it passes."""
        return self.require(*self.options.require) if self.options.require else None

    def __bool__(self) -> bool:
        """False only if that gate failed, so that asserting the result cannot pass over it."""
        return self.gate is None or bool(self.gate)

    def require(self, *rules: str, min_group: int | None = None) -> Checks:
        """A gate that is true if every rule holds, such as "sensitivity>=80%" or "loss<=10%".

        A group is left out of a rule that rests on under `min_group` of its patients.
        """
        given = AuditOptions.of(require=rules, min_group=min_group)
        if not (requirements := read_requirements(given.require, self.options)):
            raise InputError("A gate needs a rule, such as 'sensitivity>=80%'.")
        check_classes(requirements, self.study, self.options)
        fewest = given.min_group or self.options.min_group or 0
        return Checks(tuple(check(self, own, fewest) for own in requirements))

    def require_gap(self, most: float | str, min_group: int | None = None) -> Checks:
        """A gate that is true if no class or group gap passes `most`, such as 0.1."""
        return self.require(gap_rule(most), min_group=min_group)

    def brief_summary(self) -> list[Block]:
        """About one screen: the answer, the verdicts, and what qualifies them."""
        second = self.certification.cross_check
        answers: list[Block] = []
        for question, findings in self.verdict.answers:
            answers += [Text(question, "heading"), *(Text(own.brief, "item") for own in findings)]
        return [
            *_opening(self),
            *answers,
            *note_blocks(self.study.notes),
            *([] if second is None else second.summary()),
        ]

    def summary(self) -> list[Block]:
        """All that the page says, in its order, without the charts."""
        blocks = [*_opening(self), *(self.verdict.summary() if self.verdict.answers else [])]
        if self.about:
            blocks += [
                Text("About this model", "title"),
                *map(Text, filter(None, self.about.splitlines())),
            ]
        for section, own in sections_of(self):
            blocks += [Text(section.title, "title"), *(b for b in own if not isinstance(b, Charts))]
        return blocks

    def record(self) -> Record:
        """The record of `certify`, with the verdict, the sections' keys, and more on each row."""
        record = self.certification.record()
        rows = _audited_rows(self, record.pop("rows"))
        record |= {"format": FORMATS["audit"], "verdict": self.verdict.to_dict()}
        record["about"] = self.about or None
        for keys in (keys for section in SECTIONS for keys in section.keys):
            record |= keys(self)
        return record | gate_keys(self.gate) | {"rows": rows}

    def write_json(self, file: TextIO, **added: Any) -> None:
        """The rows come last, each on a line of its own."""
        record = self.record() | added
        rows, separator = record.pop("rows"), "\n"
        file.write(encode(record).removesuffix("}") + ', "rows": [')
        for row in rows:
            file.write(separator + encode(row))
            separator = ",\n"
        file.write("]}\n")

    def to_frame(self) -> "pd.DataFrame":
        """One line for each row: that of `certify`, with its groups and its count."""
        import pandas as pd

        frame = self.certification.to_frame()
        added = pd.DataFrame(row_columns(self))
        split = frame.columns.get_loc("counterexample_level")
        return pd.concat([frame.iloc[:, :split], added, frame.iloc[:, split:]], axis="columns")

    def __repr__(self) -> str:
        return (
            f"AuditResult(verdict={self.verdict.state.value!r}, tolerance={self.tolerance}, "
            f"rows={len(self.study)}, groups={[group.grouping.title for group in self.groups]})"
        )


def sections_of(result: Audit) -> list[tuple[Section, list[Block | Charts]]]:
    """Each section that has any blocks, with them."""
    filled = ((own, own.blocks(result)) for own in SECTIONS)
    return [(own, list(chain(*map(_said_once, blocks)))) for own, blocks in filled if blocks]


def _said_once(block: Block | Charts) -> list[Block | Charts]:
    """A column that reads the same on every line becomes a note under its table.

    Tables with captions come in sets, which keep one shape.
    """
    if (
        not isinstance(block, TextTable)
        or block.caption
        or not block.headers
        or len(block.rows) < 3
    ):
        return [block]
    columns = list(zip(*block.rows, strict=True))
    same = [k for k in range(1, len(columns)) if len(set(columns[k])) == 1]
    if not same:
        return [block]
    kept = [k for k in range(len(columns)) if k not in same]
    headers, *rows = ([line[k] for k in kept] for line in (block.headers, *block.rows))
    align = "".join("<" if block.justify[k] == "left" else ">" for k in kept)
    note = " ".join(f"{block.headers[k]}: {columns[k][0].rstrip('.')}." for k in same)
    return [TextTable(headers, rows, align), Text(f"The same on every line. {note}", "item")]


def title_of(result: Audit) -> str:
    return "Robustness audit" if result.study.options.traits.proves else "Robustness search"


def _opening(result: AuditResult) -> list[Block]:
    model, data = (Path(own.name).name for own in (result.study.model, result.study.table))
    return [
        Text(f"{title_of(result)} of {model} on {data}", "title"),
        Text(meaning_of_noise(result.study), "item"),
        *warning_blocks(result.certification.warnings),
        *(block for card in overview(result, result.verdict, result.gate) for block in card.blocks),
    ]


def _audited_rows(result: Audit, rows: Iterator[Record]) -> Iterator[Record]:
    groupings = [group.grouping for group in result.groups]
    for row, certified in enumerate(rows):
        own = certified | result.flips.row_record(row)
        if result.kept is not None:
            own["groups"] = [each.names[each.codes[row]] for each in groupings]
            ends = result.kept.proven[row], result.kept.possible[row]
            own["keeps_prediction"] = [result.study.levels[level] for level in ends]
        yield own


def row_columns(result: Audit) -> dict[str, list[Any]]:
    """Each row's groups, and its count at `at`, or else at the highest level."""
    study, level = result.study, result.focus
    groups = group_columns(group.grouping for group in result.groups)
    found = [own and own[level - 1] for own in map(result.flips.of, range(len(study)))]
    return {
        **{name: cells.tolist() for name, cells in groups.items()},
        "flips_level": [count and study.levels[level] for count in found],
        "flips_low": [count and count.low for count in found],
        "flips_high": [count and count.high for count in found],
        "flips_share": result.flips.shares.estimate[:, level - 1].tolist(),
        "flips_method": [count and count.method.value for count in found],
    }
