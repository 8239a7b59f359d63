"""Derive a certificate's claims again, with no search and no engine.

A proof or a point that was made for an earlier reading of the model may no longer fit it, though
its claim is true. The caller may then offer a new one, which is checked alike.
"""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints, Table
from fannet.certifying.certificates.claims import Claims, is_tie
from fannet.certifying.outcomes import Figures
from fannet.certifying.wording import figures_record, tolerance_text
from fannet.data.names import counted
from fannet.data.reading import TableSource
from fannet.importers.loading import load_model
from fannet.proofs.certificate import ROW, Reader
from fannet.proofs.covers import RegionChecker
from fannet.proofs.protocol import Findings, Records, UnsafeSets
from fannet.regions.members import nearest_members
from fannet.report.document import Block, Text, TextTable
from fannet.reported import FORMATS, Record, Reported
from fannet.study.inputs import Inputs, read_inputs
from fannet.study.records import study_record
from fannet.study.study import Study
from fannet.study.wording import (
    NAMED_IN_SCOPE,
    median_title,
    out_of,
    scope_blocks,
    warning_blocks,
)
from fannet.threads import on_threads

# The result of checking a certificate, in words and as JSON.


_FAULTS_LISTED = 20


class Fault(NamedTuple):
    """A claim that is false, or that is `unchecked`. With no `row`, it concerns them all."""

    row: int | None
    text: str
    unchecked: bool = False


class ProvenAgain(NamedTuple):
    """How many claims of a certificate for an earlier reading needed, and got, new evidence."""

    tolerances: int
    counterexamples: int


@dataclass(frozen=True, eq=False, repr=False)
class CheckResult(Reported):
    """What became of a certificate's claims. It is true if they all hold.

    study: the question that was checked; None if the certificate is about other files.
    figures: the rows' tolerances; None unless every claim holds.
    proofs, counterexamples: how many were confirmed. bounds: how many were examined.
    proven_again: None if the certificate was made for the model as it is read now.
    model_identified: whether the model has the certificate's hash. A fitted object can pass
        without, if an earlier exporter made the hash. The claims then hold for the object given.
    """

    certificate: str
    faults: tuple[Fault, ...]
    study: Study | None = None
    arithmetic: str = ""
    figures: Figures | None = None
    proofs: int = 0
    bounds: int = 0
    counterexamples: int = 0
    proven_again: ProvenAgain | None = None
    model_identified: bool = False

    def __bool__(self) -> bool:
        return not self.faults

    def record(self) -> Record:
        study, claim = self.study, None
        if study is not None:
            claim = {"arithmetic": self.arithmetic, **study_record(study)}
            for of_the_search in ("fannet", "engine", "timeout", "budget", "seed", "noise_source"):
                del claim[of_the_search]
        return {
            "format": FORMATS["check"],
            "passed": bool(self),
            "faults": [_fault_record(study, fault) for fault in self.faults],
            "claim": claim,
            "proofs": self.proofs,
            "bounds": self.bounds,
            "counterexamples": self.counterexamples,
            "model_identified": self.model_identified,
            "proven_again": self.proven_again and self.proven_again._asdict(),
            "confirmed": _confirmed_record(study, self.figures) if study and self.figures else None,
        }

    def summary(self) -> list[Block]:
        study = self.study
        blocks: list[Block] = [Text(str(self), "title" if self else "warning")]
        for row, text, unchecked in self.faults[:_FAULTS_LISTED]:
            if study is not None and row is not None:
                place = f"{study.row_name(row)}, unchecked" if unchecked else study.row_name(row)
                text = f"{place}: {text}"
            blocks.append(Text(text, "item"))
        if len(self.faults) > _FAULTS_LISTED:
            blocks.append(
                Text(f"For the other {len(self.faults) - _FAULTS_LISTED:,}, use --json.", "item")
            )
        blocks += self._confirmed_blocks()
        if study is None:
            return blocks
        files = [*study.model.digests.items(), (study.table.name, study.table.digest)]
        return [
            *blocks,
            *warning_blocks(study.warnings),
            *scope_blocks(study, self.arithmetic),
            *_noise_blocks(study),
            Text("SHA-256", "heading"),
            *(Text(f"{digest} {name}", "item") for name, digest in files),
        ]

    def _confirmed_blocks(self) -> list[Block]:
        if self.study is None:
            return []
        notes = [Text(text, "item") for text in _earlier_release_notes(self)]
        if self.figures is None:
            return [*notes]
        done = Text(f"{self._work} in onnxruntime.", "item")
        return [*notes, done, _tolerances(self.study, self.figures)]

    @property
    def _work(self) -> str:
        return (
            f"Derived {counted(self.bounds, 'bound')} in {counted(self.proofs, 'proof')}, and "
            f"replayed {counted(self.counterexamples, 'counterexample')}"
        )

    def __str__(self) -> str:
        if self and self.model_identified:
            return f"Every claim of {self.certificate} holds."
        if self:
            return (
                f"Every claim of {self.certificate} holds for this object, which may not be the "
                "one that was certified."
            )
        unchecked = sum(fault.unchecked for fault in self.faults)
        counts = {"not confirmed": len(self.faults) - unchecked, "unchecked": unchecked}
        told = [f"{counted(count, 'claim')} {kind}" for kind, count in counts.items() if count]
        return f"CHECK FAILED: {self.certificate} has {' and '.join(told)}."

    def __repr__(self) -> str:
        return f"CheckResult({str(self)!r})"


@dataclass(frozen=True, eq=False, repr=False)
class ConfirmedResult(CheckResult):
    """The check of a certificate of `prove` or `predict`. `confirmed` is what it shows, if true."""

    confirmed: Reported | None = None

    @classmethod
    def of(
        cls, claims: Claims, inputs: Inputs, shown: Reported, faults: list[Fault], **counts: Any
    ) -> "ConfirmedResult":
        if faults and not claims.made_for(inputs.model):
            text = "It was made for another reading of the model, so write it again."
            faults = [Fault(None, text, unchecked=True)]
        return cls(
            str(claims.file.path),
            tuple(faults),
            model_identified=claims.identifies(inputs.model),
            confirmed=None if faults else shown,
            **counts,
        )

    def record(self) -> Record:
        confirmed = None if self.confirmed is None else self.confirmed.to_dict()
        return super().record() | {"confirmed": confirmed}

    def _confirmed_blocks(self) -> list[Block]:
        if self.confirmed is None:
            return []
        notes = [Text(text, "item") for text in (*_earlier_release_notes(self), f"{self._work}.")]
        return [*notes, *self.confirmed.summary()]

    def __str__(self) -> str:
        """What is confirmed may be that a claim fails."""
        return f"What {self.certificate} states is confirmed." if self else super().__str__()


def _earlier_release_notes(result: CheckResult) -> Iterator[str]:
    if not result.model_identified:
        yield (
            "The certificate's hash of the object was made by another exporter, so it cannot "
            "confirm that this is the same object."
        )
    if again := result.proven_again:
        yield (
            "The certificate was made for an earlier reading of the model. "
            f"{counted(again.tolerances, 'tolerance')} and "
            f"{counted(again.counterexamples, 'counterexample')} had to be found again, and were "
            "checked like those that it holds."
        )


def _fault_record(study: Study | None, fault: Any) -> dict[str, Any]:
    if study is not None and fault.row is not None:
        fault = fault._replace(row=int(study.table.row_numbers[fault.row]))
    return fault._asdict()


def _confirmed_record(study: Study, figures: Figures) -> dict[str, Any]:
    levels = study.levels
    ends = zip(figures.proven.tolist(), figures.possible.tolist(), strict=True)
    rows = [
        {
            "row": row,
            "tolerance": None if low < 0 else levels[low],
            "tolerance_at_most": levels[high] if 0 <= high < levels.top else None,
        }
        for row, (low, high) in zip(study.table.row_numbers.tolist(), ends, strict=True)
    ]
    return {**figures_record(study, figures, np.ones(len(study), bool)), "rows": rows}


def _tolerances(study: Study, figures: Figures) -> TextTable:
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
    headers = ("", "Right", f"Right at {levels.text(level)}", median_title(study), "Least")
    return TextTable(headers, lines)


def _noise_blocks(study: Study) -> list[Block]:
    """What the scope leaves out of the claim: every noisy feature, and its own size of noise."""
    if study.plan.errors:  # the scope has the whole sheet
        return []
    if study.levels.kind in ("relative", "absolute"):
        heading = Text(f"All {len(study.features):,} noisy features", "heading")
        many = len(study.features) > NAMED_IN_SCOPE
        return [heading, Text(", ".join(study.features), "item")] if many else []
    lines = [
        (
            name,
            f"±{size.size:.9g}{'%' if size.percent else ''}",
            f"{size.minimum:.9g}",
            f"{size.maximum:.9g}",
        )
        for name, size in study.noise_sizes.items()
    ]
    return [
        Text("Noise at level 100", "heading"),
        TextTable(("Feature", "Size", "Min", "Max"), lines),
    ]


# Derive a certificate's claims again, with no search and no engine.


_MORE_TIME = "It may need a larger --budget."


def check_certificate(
    path: Path,
    model: Any,
    data: TableSource,
    jobs: int,
    prove_again: Callable[["Ledger"], Iterator[int]],
    progress: Callable[[int, int], None] | None,
) -> CheckResult:
    """`prove_again` offers the ledger new evidence, and yields how many rows are finished."""
    with closing(Reader(path)) as file:
        claims = Claims(file, file.claim())
        options, arithmetic = claims.options(jobs), claims.get("arithmetic", (str,))
        if claims.version < 3 and options.threshold is None and not hasattr(model, "fit"):
            model = load_model(model, banded=True)  # Those releases cut a regressor at 0.
        inputs = read_inputs(model, data, options)
        identified, current = claims.identifies(inputs.model), claims.made_for(inputs.model)
        if not current and arithmetic != "real":
            arithmetic = inputs.model.scorer.precision  # which is part of the reading
        faults = tuple(other_inputs(claims, inputs))
        if arithmetic not in ("real", precision := inputs.model.scorer.precision):
            text = f"The model computes in {precision}, which is not what is certified."
            faults += (Fault(None, text),)
        if faults:
            return CheckResult(str(file.path), faults, model_identified=identified)

        study = claims.study(inputs, options)
        ledger = Ledger(study, current)
        for rows, points in claims.rows(study):
            ledger.check_rows(rows)
            ledger.add_points(rows[rows["broken"] > 0], points)
        stored = _check_proofs(claims, ledger) if claims.version > 1 else ()
        for done in chain(stored, prove_again(ledger)):
            if progress:
                progress(done, len(study))
        if progress:
            progress(len(study), len(study))
        return replace(ledger.result(str(file.path), arithmetic), model_identified=identified)


def other_inputs(claims: Claims, inputs: Inputs) -> Iterator[Fault]:
    """A fault each for a model and a table that are not the certificate's."""
    model, table = inputs.model, inputs.table
    if not claims.identifies(model) and claims.can_identify(model):
        recorded, files = claims.get("model_sha256", (list,)), model.digests.items()
        changed = [name for name, digest in files if digest not in recorded] or [model.name]
        yield Fault(None, f"The model is not the one certified: {', '.join(changed)} differs.")
    table_digest = table.digest if claims.version == 1 else table.quick_digest
    if claims.get("data_sha256", (str,)) != table_digest:
        yield Fault(None, f"The table is not the one certified: {table.name} differs.")


class Ledger:
    """What the rows claim, and how much of that has been confirmed. Arrays are [rows].

    current: whether the certificate was made for the model as it is read now. If not, a stored
        proof or point that fails is no fault, and leaves its claim unsettled.
    unproven: the rows with a tolerance that is neither confirmed nor at fault yet.
    unbroken: the level of a counterexample that is likewise unsettled, or 0.
    """

    def __init__(self, study: Study, current: bool) -> None:
        self.study, self.current = study, current
        self._checker = RegionChecker(study.model.scorer, study.region)
        self.faults: list[Fault] = []
        self.seen = np.zeros(len(study), bool)
        self.proven = np.full(len(study), -1)
        self.possible = np.where(study.correct, study.levels.top, -1)
        self.unproven = np.zeros(len(study), bool)
        self.unbroken = np.zeros(len(study), np.int64)
        self.proofs = self.bounds = self.counterexamples = 0
        self.new_proofs = self.new_points = 0

    @property
    def done(self) -> int:
        return len(self.study) - int(np.count_nonzero(self.unproven))

    def check_rows(self, claimed: Table) -> None:
        """Check what a batch of `ROW` says of the rows without noise."""
        study, rows, proven = self.study, claimed["row"], claimed["proven"]
        relabelled = claimed["label"] != study.labels[rows]
        wrong = relabelled | ((proven >= 0) != study.correct[rows])
        self.seen[rows] = True
        self.proven[rows] = proven
        self.unproven[rows] = (proven > 0) & ~wrong
        for row, other_label in zip(rows[wrong].tolist(), relabelled[wrong], strict=True):
            label = study.model.classes[study.labels[row]]
            predicted = study.model.classes[study.predicted[row]]
            if other_label:
                text = f"The table gives it the class {label}, and the certificate another."
            elif study.correct[row]:
                text = "It is listed as misclassified, but onnxruntime gives it the right class."
            else:
                text = f"It has a tolerance, but onnxruntime gives it the wrong class, {predicted}."
            self.faults.append(Fault(row, text))

    def add_points(self, claimed: Table, points: Floats) -> Flags:
        """Replay the counterexamples and ties of a batch of `ROW`. Says which of them hold."""
        if not len(claimed):
            return np.zeros(0, bool)
        study = self.study
        rows, levels = claimed["row"].astype(np.int64), claimed["broken"].astype(np.int64)
        with np.errstate(all="ignore"):
            inside = (nearest_members(study.region, rows, levels, points) == points).all(axis=1)
        given = np.full(len(rows), -1)
        given[inside] = study.model.predict(points[inside])
        changed = (given >= 0) & (given != study.labels[rows])
        as_claimed = given == claimed["predicted"]
        tied = inside & (claimed["predicted"] == study.labels[rows])
        if tied.any():
            study.model.check_agreement(points[tied])
            tied[tied] = is_tie(study, rows[tied], points[tied])
        above_proof = (claimed["proven"] >= 0) & (claimed["proven"] < levels)
        holds = (tied | (changed & as_claimed)) & above_proof
        self.possible[rows[holds]] = levels[holds] - 1
        self.counterexamples += int((holds & ~tied).sum())
        unsettled = ~holds & above_proof & (not self.current)
        self.unbroken[rows] = np.where(unsettled, levels, 0)

        for k in np.flatnonzero(~holds & ~unsettled):
            if not inside[k]:
                wrong = "is not on its grid" if study.region.grid else "is not in its box"
            elif not (changed[k] or tied[k]):
                wrong = "does not change the class in onnxruntime"
            elif not (as_claimed[k] or tied[k]):
                wrong = f"gets another class than is claimed, {study.model.classes[given[k]]}"
            else:
                wrong = "contradicts its tolerance"
            level = study.levels.text(levels[k])
            self.faults.append(Fault(int(rows[k]), f"The counterexample at {level} {wrong}."))

        return np.asarray(holds)

    def add_new_points(self, rows: Ints, points: Floats) -> None:
        """Try `points` in place of the unsettled counterexamples of `rows`."""
        claimed = np.zeros(len(rows), ROW)
        claimed["row"], claimed["proven"] = rows, self.proven[rows]
        claimed["broken"] = self.unbroken[rows]
        claimed["predicted"] = self.study.model.predict(points)
        self.new_points += int(self.add_points(claimed, points).sum())

    def add_new_proofs(self, rows: Ints, records: Records) -> None:
        """Try `records` in place of the unsettled proofs of `rows`."""
        self.add_findings(rows, self.examine(rows, records, np.zeros(1, np.int64)), new=True)

    def examine(self, rows: Ints, records: Records, stop: Ints) -> Findings:
        """Whether `records` prove the tolerances of `rows`. Several threads may ask at once."""
        unsafe = UnsafeSets.outscored(self.study.labels[rows], self.study.model.scorer.outputs)
        return self._checker.check(rows, self.proven[rows], unsafe, records, stop)

    def add_findings(self, rows: Ints, findings: Findings, *, new: bool = False) -> None:
        """Take the checker's word on a proof for each of `rows`."""
        confirmed = np.delete(rows, list(findings.faults))
        self.unproven[confirmed] = False
        self.proofs += len(confirmed)
        self.new_proofs += len(confirmed) * new
        self.bounds += findings.claims
        if self.current or new:
            for place, reason in findings.faults.items():
                self.refuse(int(rows[place]), "The new proof" if new else "The proof", reason)

    def refuse(self, row: int, subject: str, reason: str) -> None:
        level = self.study.levels.text(self.proven[row])
        self.faults.append(Fault(row, f"{subject} at {level} fails: {reason}."))
        self.unproven[row] = False

    def result(self, certificate: str, arithmetic: str) -> CheckResult:
        levels, faults = self.study.levels, list(self.faults)
        lack = "has no proof. Only the native engine writes them."
        if not self.current:
            lack = f"could not be proven again. {_MORE_TIME}"
        for row in np.flatnonzero(self.unproven).tolist():
            text = f"Its tolerance of {levels.text(self.proven[row])} {lack}"
            faults.append(Fault(row, text, unchecked=True))
        for row in np.flatnonzero(self.unbroken).tolist():
            level = levels.text(self.unbroken[row])
            text = f"Its counterexample at {level} does not replay, and no other was found."
            faults.append(Fault(row, text, unchecked=True))
        for row in np.flatnonzero(~self.seen).tolist():
            faults.append(Fault(row, "The certificate leaves it out."))
        return CheckResult(
            certificate,
            tuple(sorted(faults, key=lambda fault: (fault.unchecked, fault.row))),
            study=self.study,
            arithmetic=arithmetic,
            figures=None if faults else Figures(self.proven, self.possible, levels.top),
            proofs=self.proofs,
            bounds=self.bounds,
            counterexamples=self.counterexamples,
            proven_again=None if self.current else ProvenAgain(self.new_proofs, self.new_points),
        )


def _check_proofs(claims: Claims, ledger: Ledger) -> Iterator[int]:
    """Check the proofs that the rows need. Yields how many rows are finished."""
    for rows, findings in examined(claims.file, ledger.study, ledger.unproven, ledger.examine):
        ledger.add_findings(rows, findings)
        yield ledger.done


def examined(
    file: Reader, study: Study, needed: Flags, examine: Callable[[Ints, Records, Ints], Findings]
) -> Iterator[tuple[Ints, Findings]]:
    """The numbers of the `needed` proofs, in batches, with what `examine` finds on threads."""
    stop, reading = np.zeros(1, np.int64), threading.Lock()
    batches = _needed_proofs(file, study, needed.copy())

    def worker() -> Iterator[tuple[Ints, Findings]]:
        while not stop[0]:
            with reading:
                batch = next(batches, None)
            if batch is None:
                return
            rows, records = batch
            yield rows, examine(rows, records, stop)

    arrivals = on_threads([worker] * study.options.jobs, lambda: stop.fill(1))
    with closing(batches), closing(arrivals):
        yield from chain.from_iterable(arrivals)


def _needed_proofs(
    file: Reader, study: Study, needed: Flags
) -> Generator[tuple[Ints, Records], None, None]:
    """A row that is left out, or whose claim is already known to be false, needs none."""
    listed = np.zeros(len(needed), np.int64)
    with closing(file.proofs(study.model.scorer.inputs)) as batches:
        for rows, records in batches:
            if len(wrong := rows[(rows < 0) | (rows >= len(needed))]):
                raise file.malformed(
                    f"it has a proof for row {wrong[0]}, which is not in the table"
                )
            if not (kept := needed[rows]).all():
                rows, records = rows[kept], records.only(kept)
            np.add.at(listed, rows, 1)
            if len(wrong := rows[listed[rows] > 1]):
                raise file.malformed(f"row {wrong[0]} has more proofs than boxes")
            if len(rows):
                yield rows, records
