"""`fannet.check`: derive a certificate's claims again, with no search and no engine."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.certifying.certificates.claims import Claims, ties_vote
from fannet.certifying.certificates.covers import CoverChecker
from fannet.certifying.certificates.result import CheckResult, Fault
from fannet.certifying.figures import Figures
from fannet.data.reading import TableSource
from fannet.proofs.certificate import Reader, Table
from fannet.proofs.checker import checker_for
from fannet.proofs.protocol import Checker, Findings, Records
from fannet.study.inputs import Inputs, read_inputs
from fannet.study.options import Options
from fannet.study.study import Study
from fannet.threads import on_threads


def check(
    certificate: str | os.PathLike[str],
    model: Any,
    data: TableSource,
    *,
    jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CheckResult:
    """Check what `certify(..., certificate=...)` wrote, against the model and the table.

    The result is true only if every claim holds. A malformed certificate raises
    `fannet.InputError`. `jobs` threads check the proofs; the default is one for each core.

        result = fannet.check("run.cert", "model.onnx", "test.csv")
        assert result, result.faults
    """
    jobs = Options.of(jobs=jobs).jobs
    with closing(Reader(Path(certificate).expanduser())) as file:
        claims = Claims(file, file.claim())
        options, arithmetic = claims.options(jobs), claims.get("arithmetic", (str,))
        inputs = read_inputs(model, data, options)
        if faults := tuple(_other_inputs(claims, inputs, arithmetic)):
            return CheckResult(str(file.path), faults)

        study = claims.study(inputs, options)
        checker, ledger = checker_for(study.model.scorer), _Ledger(study)
        for rows, points in claims.rows(study):
            ledger.check_rows(rows)
            ledger.replay(rows[rows["broken"] > 0], points)
        for done in _check_proofs(claims, checker, ledger):
            if progress:
                progress(done, len(study))
        return ledger.result(str(file.path), arithmetic)


def _other_inputs(claims: Claims, inputs: Inputs, arithmetic: str) -> Iterator[Fault]:
    model, table = inputs.model, inputs.table
    recorded = claims.get("model_sha256", (list,))
    if recorded != list(model.digests.values()):
        files = model.digests.items()
        changed = [name for name, digest in files if digest not in recorded] or [model.name]
        yield Fault(None, f"The model is not the one certified: {', '.join(changed)} differs.")
    table_digest = table.digest if claims.version == 1 else table.quick_digest
    if claims.get("data_sha256", (str,)) != table_digest:
        yield Fault(None, f"The table is not the one certified: {table.name} differs.")
    if arithmetic not in ("real", precision := model.scorer.precision):
        yield Fault(None, f"The model computes in {precision}, which is not what is certified.")


class _Ledger:
    """What the rows claim, and how much of that has been confirmed. Arrays are [rows].

    needed: 1 if the row needs a proof at its tolerance. One proof covers all of its boxes.
    offered: how many proofs the certificate has for it.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.faults: list[Fault] = []
        self.seen = np.zeros(len(study), bool)
        self.proven = np.full(len(study), -1)
        self.possible = np.where(study.correct, study.levels.top, -1)
        self.needed = np.zeros(len(study), np.int64)
        self.offered = np.zeros(len(study), np.int64)
        self.proofs = self.bounds = self.counterexamples = 0

    def check_rows(self, claimed: Table) -> None:
        """Check what a batch of `ROW` says of the rows without noise."""
        study, rows, proven = self.study, claimed["row"], claimed["proven"]
        relabelled = claimed["label"] != study.labels[rows]
        wrong = relabelled | ((proven >= 0) != study.correct[rows])
        self.seen[rows] = True
        self.proven[rows] = proven
        self.needed[rows] = (proven > 0) & ~wrong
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

    def replay(self, claimed: Table, points: Floats) -> None:
        """Check the counterexamples and ties of a batch of `ROW` that all have one."""
        if not len(claimed):
            return
        study = self.study
        rows, levels = claimed["row"].astype(np.int64), claimed["broken"].astype(np.int64)
        with np.errstate(all="ignore"):
            inside = (study.region.nearest(rows, levels, points) == points).all(axis=1)
        given = np.full(len(rows), -1)
        given[inside] = study.model.predict(points[inside])
        changed = (given >= 0) & (given != study.labels[rows])
        as_claimed = given == claimed["predicted"]
        tied = inside & (claimed["predicted"] == study.labels[rows])
        if tied.any():
            study.model.check_agreement(points[tied])
            tied[tied] = ties_vote(study, rows[tied], points[tied])
        above_proof = (claimed["proven"] >= 0) & (claimed["proven"] < levels)
        holds = (tied | (changed & as_claimed)) & above_proof
        self.possible[rows[holds]] = levels[holds] - 1
        self.counterexamples += int((holds & ~tied).sum())

        for k in np.flatnonzero(~holds):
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

    def add_findings(self, rows: Ints, findings: Findings) -> None:
        """Take the checker's word on a proof for each of `rows`."""
        np.add.at(self.offered, rows, 1)
        self.proofs += len(rows) - len(findings.faults)
        self.bounds += findings.claims
        for place, reason in findings.faults.items():
            level = self.study.levels.text(self.proven[rows[place]])
            self.faults.append(Fault(int(rows[place]), f"The proof at {level} fails: {reason}."))

    def result(self, certificate: str, arithmetic: str) -> CheckResult:
        levels, faults = self.study.levels, list(self.faults)
        for row in np.flatnonzero(self.offered < self.needed).tolist():
            level = levels.text(self.proven[row])
            text = f"Its tolerance of {level} has no proof. Only the native engine writes them."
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
        )


def _check_proofs(claims: Claims, checker: Checker, ledger: _Ledger) -> Iterator[int]:
    """Check the proofs that the rows need, on threads. Yields how many rows are finished."""
    study, stop, reading = ledger.study, np.zeros(1, np.int64), threading.Lock()
    batches = _needed_proofs(claims, ledger)
    covers = CoverChecker(checker, study.model.scorer, study.region)

    def worker() -> Iterator[tuple[Ints, Findings]]:
        while not stop[0]:
            with reading:
                batch = next(batches, None)
            if batch is None:
                return
            rows, records = batch
            yield rows, covers.check(rows, ledger.proven[rows], study.labels[rows], records, stop)

    done = int(np.sum(ledger.needed == 0))
    arrivals = on_threads([worker] * study.options.jobs, lambda: stop.fill(1))
    with closing(batches), closing(arrivals):
        for rows, findings in chain.from_iterable(arrivals):
            ledger.add_findings(rows, findings)
            done += int(np.sum(ledger.offered[rows] == ledger.needed[rows]))
            yield done
    yield len(study)


def _needed_proofs(claims: Claims, ledger: _Ledger) -> Generator[tuple[Ints, Records], None, None]:
    """A row that is left out, or whose claim is already known to be false, needs none."""
    file, count = claims.file, len(ledger.study)
    listed = np.zeros(count, np.int64)
    with closing(file.proofs(claims.version, ledger.study.model.scorer.inputs)) as batches:
        for rows, records in batches:
            if len(wrong := rows[(rows < 0) | (rows >= count)]):
                raise file.malformed(
                    f"it has a proof for row {wrong[0]}, which is not in the table"
                )
            if not (needed := ledger.needed[rows] > 0).all():
                rows, records = rows[needed], records.only(needed)
            np.add.at(listed, rows, 1)
            if len(wrong := rows[listed[rows] > ledger.needed[rows]]):
                raise file.malformed(f"row {wrong[0]} has more proofs than boxes")
            if len(rows):
                yield rows, records
