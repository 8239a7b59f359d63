"""`fannet.check`: derive a certificate's claims again, with no search and no engine."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fannet.certifying.certificates.claims import Claims, RowClaim
from fannet.certifying.certificates.result import CheckResult, Fault
from fannet.certifying.figures import Figures
from fannet.data.reading import TableSource
from fannet.model.network.steps import as_network
from fannet.proofs.certificate import Reader
from fannet.proofs.checker import Checker
from fannet.regions.box import Box
from fannet.study.inputs import Inputs, read_inputs
from fannet.study.study import Study

_ROWS_REPLAYED = 512  # at once


def check(
    certificate: str | os.PathLike[str],
    model: Any,
    data: TableSource,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> CheckResult:
    """Check what `certify(..., certificate=...)` wrote, against the model and the table.

    The result is true only if every claim holds. A malformed certificate raises
    `fannet.InputError`.

        result = fannet.check("run.cert", "model.onnx", "test.csv")
        assert result, result.faults
    """
    with closing(Reader(Path(certificate).expanduser())) as file:
        claims = Claims(file, file.claim())
        options, arithmetic = claims.options(), claims.get("arithmetic", (str,))
        inputs = read_inputs(model, data, options)
        if faults := tuple(_other_inputs(claims, inputs, arithmetic)):
            return CheckResult(str(file.path), faults)

        study = claims.study(inputs, options)
        rows, lines = _Rows(file, study), claims.rows(study)
        while batch := list(islice(lines, _ROWS_REPLAYED)):
            for row in rows.check(batch):
                if progress:
                    progress(row + 1, len(study))
        return rows.result(arithmetic)


def _other_inputs(claims: Claims, inputs: Inputs, arithmetic: str) -> Iterator[Fault]:
    model, table = inputs.model, inputs.table
    recorded = claims.get("model_sha256", (list,))
    if recorded != list(model.digests.values()):
        files = model.digests.items()
        changed = [name for name, digest in files if digest not in recorded] or [model.name]
        yield Fault(None, f"The model is not the one certified: {', '.join(changed)} differs.")
    if claims.get("data_sha256", (str,)) != table.digest:
        yield Fault(None, f"The table is not the one certified: {table.name} differs.")
    if arithmetic not in ("real", precision := model.scorer.precision):
        yield Fault(None, f"The model computes in {precision}, which is not what is certified.")


class _Rows:
    """Checks the rows' claims, and keeps what it finds."""

    def __init__(self, file: Reader, study: Study) -> None:
        self.file, self.study, self.checker = (
            file,
            study,
            Checker(as_network(study.model.scorer, "fannet check")),
        )
        self.faults: list[Fault] = []
        self.seen = np.zeros(len(study), bool)
        self.proven = np.full(len(study), -1)
        self.possible = np.where(study.correct, study.levels.top, -1)
        self.proofs = self.examples = 0

    def check(self, batch: list[RowClaim]) -> Iterator[int]:
        """Yield each row as it is finished."""
        self._replay(batch)
        rows, levels = np.array([(claim.row, max(claim.proven, 0)) for claim in batch]).T
        self.seen[rows] = True
        boxes = self.study.region.boxes(rows, levels)
        for place, claim in enumerate(batch):
            self.proven[claim.row] = claim.proven
            if wrong := self._without_noise(claim):
                self.faults.append(Fault(claim.row, wrong))
            elif claim.proven > 0:
                self._prove(claim, boxes.take(place))
            yield claim.row

    def _without_noise(self, claim: RowClaim) -> str | None:
        study, classes = self.study, self.study.model.classes
        label, predicted = classes[study.labels[claim.row]], classes[study.predicted[claim.row]]
        if claim.label != label:
            return f"The table gives it the class {label}, and the certificate another."
        if claim.proven >= 0 and not study.correct[claim.row]:
            return f"It has a tolerance, but onnxruntime gives it the wrong class, {predicted}."
        if claim.proven < 0 and study.correct[claim.row]:
            return "It is listed as misclassified, but onnxruntime gives it the right class."
        return None

    def _prove(self, claim: RowClaim, box: Box) -> None:
        row, level = claim.row, self.study.levels.text(claim.proven)
        if not self.file.has_proof(row):
            text = f"Its tolerance of {level} has no proof. Only the native engine writes them."
            self.faults.append(Fault(row, text, unchecked=True))
            return
        with closing(self.file.proof(row)) as pieces:
            self.checker.add(row, box, int(self.study.labels[row]), pieces)
        self.proofs += 1

    def _replay(self, batch: list[RowClaim]) -> None:
        found = [(claim, claim.example) for claim in batch if claim.example]
        if not found:
            return
        study, classes = self.study, self.study.model.classes
        rows, levels = np.array([(claim.row, example.level) for claim, example in found]).T
        points = np.array([example.point for _, example in found])
        with np.errstate(all="ignore"):
            inside = (study.region.boxes(rows, levels).nearest(points) == points).all(axis=1)
        given = np.full(len(rows), -1)
        given[inside] = study.model.predict(points[inside])

        for (claim, example), within, predicted in zip(found, inside, given, strict=True):
            if not within:
                wrong = f"is not {'on its grid' if study.region.grid else 'in its box'}"
            elif predicted in (-1, study.labels[claim.row]):
                wrong = "does not change the class in onnxruntime"
            elif classes[predicted] != example.predicted:
                wrong = f"gets another class than is claimed, {classes[predicted]}"
            elif example.level <= claim.proven or claim.proven < 0:
                wrong = "contradicts its tolerance"
            else:
                self.possible[claim.row] = example.level - 1
                self.examples += 1
                continue
            level = study.levels.text(example.level)
            self.faults.append(Fault(claim.row, f"The counterexample at {level} {wrong}."))

    def result(self, arithmetic: str) -> CheckResult:
        failed, levels = self.checker.finish(), self.study.levels
        for row, reason in failed.items():
            level = levels.text(self.proven[row])
            self.faults.append(Fault(row, f"The proof at {level} fails: {reason}."))
        absent = np.flatnonzero(~self.seen).tolist()
        faults = [*self.faults, *(Fault(row, "The certificate leaves it out.") for row in absent)]
        figures = Figures(self.proven, self.possible, levels.top)
        return CheckResult(
            str(self.file.path),
            tuple(sorted(faults, key=lambda fault: (fault.unchecked, fault.row))),
            study=self.study,
            arithmetic=arithmetic,
            figures=None if faults else figures,
            proofs=self.proofs - len(failed),
            bounds=self.checker.claims,
            counterexamples=self.examples,
        )
