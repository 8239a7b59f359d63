"""The result of checking a certificate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fannet.certifying.figures import Figures
from fannet.data.names import counted
from fannet.report.document import Block, Grid, Text, to_html
from fannet.report.records import figures_record, study_record
from fannet.report.wording import out_of, scope_blocks, tolerance_text, warning_blocks
from fannet.study.study import Study

FORMAT = 1
_LISTED = 20
_NAMED_IN_SCOPE = 12


class Fault(NamedTuple):
    """A claim that is false, or that is `unchecked`. With no `row`, it concerns them all."""

    row: int | None
    text: str
    unchecked: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class CheckResult:
    """What became of a certificate's claims. It is true if they all hold.

    study: the question that was checked; None if the certificate is about other files.
    figures: the rows' tolerances; None unless every claim holds.
    proofs, counterexamples: how many were confirmed. bounds: how many were examined.
    """

    certificate: str
    faults: tuple[Fault, ...]
    study: Study | None = None
    arithmetic: str = ""
    figures: Figures | None = None
    proofs: int = 0
    bounds: int = 0
    counterexamples: int = 0

    def __bool__(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        if self:
            return f"Every claim of {self.certificate} holds."
        unchecked = sum(fault.unchecked for fault in self.faults)
        counts = {"not confirmed": len(self.faults) - unchecked, "unchecked": unchecked}
        told = [f"{counted(count, 'claim')} {kind}" for kind, count in counts.items() if count]
        return f"CHECK FAILED: {self.certificate} has {' and '.join(told)}."

    def __repr__(self) -> str:
        return f"CheckResult({str(self)!r})"

    def to_dict(self) -> dict[str, Any]:
        """What `fannet check --json` prints."""
        study, claim = self.study, None
        if study is not None:
            claim = {"arithmetic": self.arithmetic, **study_record(study)}
            for of_the_search in ("fannet", "engine", "timeout", "seed", "noise_source"):
                del claim[of_the_search]
        return {
            "format": FORMAT,
            "passed": bool(self),
            "faults": [fault._asdict() for fault in self.faults],
            "claim": claim,
            "proofs": self.proofs,
            "bounds": self.bounds,
            "counterexamples": self.counterexamples,
            "confirmed": _confirmed_record(study, self.figures) if study and self.figures else None,
        }

    def summary(self) -> list[Block]:
        study = self.study
        blocks: list[Block] = [Text(str(self), "title" if self else "warning")]
        for row, text, unchecked in self.faults[:_LISTED]:
            where = "" if study is None or row is None else study.row_name(row)
            place = f"{where}{', unchecked' * unchecked}: " * bool(where)
            blocks.append(Text(place + text, "item"))
        if len(self.faults) > _LISTED:
            blocks.append(
                Text(f"For the other {len(self.faults) - _LISTED:,}, use --json.", "item")
            )
        if study is None:
            return blocks
        if self.figures is not None:
            done = (
                f"Derived {counted(self.bounds, 'bound')} in {counted(self.proofs, 'proof')}, and "
                f"replayed {counted(self.counterexamples, 'counterexample')} in onnxruntime."
            )
            blocks += [Text(done, "item"), _tolerances(study, self.figures)]
        files = [*study.model.digests.items(), (study.table.name, study.table.digest)]
        return [
            *blocks,
            *warning_blocks(study.warnings),
            *scope_blocks(study, self.arithmetic),
            *_noise_blocks(study),
            Text("SHA-256", "heading"),
            *(Text(f"{digest} {name}", "item") for name, digest in files),
        ]

    def _repr_html_(self) -> str:
        return to_html(self.summary())


def _confirmed_record(study: Study, figures: Figures) -> dict[str, Any]:
    levels = study.levels
    ends = zip(figures.proven.tolist(), figures.possible.tolist(), strict=True)
    rows = [
        {
            "row": row,
            "tolerance": None if low < 0 else levels[low],
            "tolerance_at_most": levels[high] if 0 <= high < levels.top else None,
        }
        for row, (low, high) in enumerate(ends)
    ]
    return {**figures_record(study, figures, np.ones(len(study), bool)), "rows": rows}


def _tolerances(study: Study, figures: Figures) -> Grid:
    levels, classes = study.levels, study.model.classes
    level = study.options.at_level or levels.top
    parts = [(f"Class {name}", figures.among(study.labels == k)) for k, name in enumerate(classes)]
    lines = [
        (
            name,
            out_of(part.correct, len(part)),
            out_of(part.certified(level), len(part)),
            tolerance_text(part.median, levels),
            tolerance_text(part.least, levels),
        )
        for name, part in [("All rows", figures), *parts]
    ]
    headers = ("", "Right", f"Right at {levels.text(level)}", "Median tolerance", "Least")
    return Grid(headers, lines, "<>>>>")


def _noise_blocks(study: Study) -> list[Block]:
    """What the scope leaves out of the claim: every noisy feature, and its own size of noise."""
    if study.levels.kind in ("relative", "absolute"):
        heading = Text(f"All {len(study.features):,} noisy features", "heading")
        many = len(study.features) > _NAMED_IN_SCOPE
        return [heading, Text(", ".join(study.features), "item")] if many else []
    lines = [
        (
            name,
            f"±{size.size:.9g}{'%' * size.percent}",
            f"{size.minimum:.9g}",
            f"{size.maximum:.9g}",
        )
        for name, size in study.noise_sizes.items()
    ]
    return [
        Text("Noise at level 100", "heading"),
        Grid(("Feature", "Size", "Min", "Max"), lines, "<>>>"),
    ]
