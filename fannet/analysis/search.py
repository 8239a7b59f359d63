"""The search for each row's tolerance: close in on the rung where proofs meet counterexamples."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from fannet.analysis.outcome import Break, Outcome, Status
from fannet.arrays import Floats, Ints
from fannet.engines.protocol import Answer, Engine, Query, Verdict, unsafe_by_target
from fannet.errors import RefutedProofError
from fannet.network.classifier import Classifier
from fannet.noise import Ladder

_BATCH = 2048  # rows searched together

_NOT_REPLAYED = "onnxruntime does not confirm the counterexample that the engine found"


@dataclass(slots=True)
class _Bracket:
    """One row's search. Rung `proven` is safe; `ceiling` is not, or is open, as `status` says."""

    row: int
    target: int
    ceiling: int
    seconds: float
    optimistic: bool
    proven: int = 0
    status: Status = Status.DECIDED
    broken: Break | None = None
    close: Floats | None = None
    reason: str | None = None
    proof: bytes | None = None
    queries: int = 0
    solver_queries: int = 0

    def next_rung(self) -> int:
        """After an attack, the rung just under its counterexample nearly always holds."""
        return self.ceiling - 1 if self.optimistic else (self.proven + self.ceiling) // 2

    def allowance(self) -> float:
        """The time for the next query. Some is kept back, to prove a lower rung if it runs out."""
        if self.ceiling - self.proven == 2:
            return self.seconds
        return self.seconds * (0.9 if self.optimistic else 0.5)

    def cap(
        self, rung: int, status: Status, close: Floats | None = None, reason: str | None = None
    ) -> None:
        self.ceiling, self.status, self.close, self.reason = rung, status, close, reason
        self.optimistic &= status != Status.TIMEOUT and self.queries < 3

    def break_at(self, found: Break, model: str) -> None:
        if found.rung <= self.proven:
            raise RefutedProofError.about(model)
        self.broken = found
        self.cap(found.rung, Status.DECIDED)

    @property
    def finished(self) -> bool:
        return self.ceiling == self.proven + 1 or self.seconds <= 0

    def outcome(self) -> Outcome:
        if self.ceiling > self.proven + 1:
            self.cap(self.ceiling, Status.TIMEOUT)
        return Outcome(
            self.row,
            self.status,
            self.proven,
            self.broken,
            self.close,
            self.reason,
            self.proof,
            self.queries,
            self.solver_queries,
        )


def search_rows(
    classifier: Classifier,
    ladder: Ladder,
    targets: Ints,
    rows: Ints,
    engine: Engine,
    *,
    seconds: float,
    seed: int,
    record: bool = False,
) -> Generator[Outcome, None, None]:
    """Yield, as each of `rows` finishes, how far up `ladder` it keeps its class in `targets`.

    The model must give each of them that class without noise. `seconds` is per row.
    """
    search = _Search(classifier, ladder, engine, seed, record)
    for start in range(0, len(rows), _BATCH):
        brackets = [
            _Bracket(int(row), int(targets[row]), ladder.rungs + 1, seconds, engine.attack_first)
            for row in rows[start : start + _BATCH]
        ]
        search.attack(brackets)
        while brackets:
            yield from (bracket.outcome() for bracket in brackets if bracket.finished)
            brackets = yield from search.round([b for b in brackets if not b.finished])


class _Search:
    def __init__(
        self, classifier: Classifier, ladder: Ladder, engine: Engine, seed: int, record: bool
    ) -> None:
        self.classifier, self.ladder, self.engine = classifier, ladder, engine
        self.seed, self.record = seed, record
        self.unsafe = unsafe_by_target(classifier.network.outputs)

    def round(self, brackets: list[_Bracket]) -> Generator[Outcome, None, list[_Bracket]]:
        """Ask one query for each row. Yields the rows that this finishes, and returns the rest."""
        if not brackets:
            return []
        rungs = [bracket.next_rung() for bracket in brackets]
        boxes = self.ladder.boxes(np.array([b.row for b in brackets]), np.array(rungs))
        queries = [
            Query(box, self.unsafe(b.target), False, b.allowance(), self.seed + b.row, self.record)
            for b, box in zip(brackets, boxes, strict=True)
        ]
        unfinished, refuted = [], []
        with closing(self.engine.decide(queries)) as verdicts:
            for position, verdict in verdicts:
                bracket = brackets[position]
                self._apply(bracket, rungs[position], queries[position], verdict)
                if bracket.finished:
                    yield bracket.outcome()
                    continue
                unfinished.append(bracket)
                if bracket.broken and bracket.broken.rung == rungs[position]:
                    refuted.append(bracket)
        self.attack(refuted)
        return unfinished

    def _apply(self, bracket: _Bracket, rung: int, query: Query, verdict: Verdict) -> None:
        bracket.seconds -= verdict.seconds
        bracket.queries += 1
        bracket.solver_queries += verdict.solver_calls > 0
        if verdict.answer is Answer.PROVEN:
            bracket.proven, bracket.proof = rung, verdict.proof
        elif verdict.point is None:
            status = Status.TIMEOUT if verdict.answer is Answer.TIMEOUT else Status.UNKNOWN
            bracket.cap(rung, status, reason=verdict.reason)
        else:
            point = query.box.nearest(verdict.point)
            predicted = int(self.classifier.predict(point[np.newaxis])[0])
            if predicted not in (bracket.target, -1):
                bracket.break_at(Break(rung, point, predicted), self.classifier.name)
            elif (
                verdict.answer is Answer.CLOSE
                or self.engine.real_only
                or self._flips_export(bracket, point)
            ):
                bracket.cap(rung, Status.BORDERLINE, close=point)
            else:
                bracket.cap(rung, Status.UNKNOWN, reason=_NOT_REPLAYED)

    def _flips_export(self, bracket: _Bracket, point: Floats) -> bool:
        """Whether a fitted object keeps its label only by rounding differently from its export."""
        if self.classifier.predict_as_onnx(point[np.newaxis])[0] in (bracket.target, -1):
            return False
        self.classifier.check_agreement(point[np.newaxis])
        return True

    def attack(self, brackets: list[_Bracket]) -> None:
        """Lower the rows' ceilings to the counterexamples that gradient search finds."""
        if not (brackets and self.engine.attack_first):
            return
        from fannet.engines.native.attack import attack

        rows, targets, ceilings = np.array([(b.row, b.target, b.ceiling) for b in brackets]).T
        starts = [b.broken.point if b.broken else self.ladder.centre[b.row] for b in brackets]
        seconds = 0.2 * sum(bracket.seconds for bracket in brackets)
        rungs, points, spent = attack(
            self.classifier.network,
            self.ladder,
            rows,
            targets,
            ceilings,
            np.array(starts),
            seconds=seconds,
            jobs=self.engine.jobs,
        )
        for bracket in brackets:
            bracket.seconds -= min(spent, seconds) / len(brackets)
        lowered = np.flatnonzero(rungs < ceilings)
        if len(lowered):
            labels = self.classifier.predict(points[lowered]).tolist()
            for position, predicted in zip(lowered, labels, strict=True):
                if predicted not in (targets[position], -1):
                    found = Break(int(rungs[position]), points[position], predicted)
                    brackets[position].break_at(found, self.classifier.name)
