"""A second engine decides again the two levels on which each row's tolerance rests."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from fannet.arrays import Floats
from fannet.certifying.outcomes import Break, Outcome
from fannet.certifying.tolerance import Progress
from fannet.data.names import counted
from fannet.engines.protocol import Answer, Engine, Query, Reply, Unsafe
from fannet.engines.registry import ENGINES, SECOND_OPINIONS, open_engine
from fannet.errors import InputError
from fannet.report.document import Block, Grid, Text, to_html
from fannet.report.wording import grid_text
from fannet.study.study import Study

FORMAT = 1
_LISTED = 10

Kind = Literal["contradiction", "grid", "rounding", "open"]
_KINDS: tuple[Kind, ...] = ("contradiction", "grid", "rounding", "open")


class Finding(NamedTuple):
    """A level of a row that the second engine did not confirm. `point` is the input at issue."""

    row: int
    level: int
    kind: Kind
    text: str
    point: Floats | None = None


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck:
    """What `engine` made of another's result. It is false if the two contradict each other.

    queries, solver_queries: the levels decided again, and those that needed the solver itself.
    findings: the levels that were not confirmed, contradictions first.
    """

    study: Study
    engine: str
    queries: int
    solver_queries: int
    findings: tuple[Finding, ...]

    @property
    def contradictions(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.kind == "contradiction")

    @property
    def confirmed(self) -> int:
        return self.queries - len(self.findings)

    def __bool__(self) -> bool:
        return not self.contradictions

    def __str__(self) -> str:
        if not self:
            return (
                f"CROSS-CHECK FAILED: the {self.study.options.engine} and {self.engine} engines "
                f"contradict each other at {counted(len(self.contradictions), 'level')}. One of "
                "them is wrong: do not rely on these results, and please report this."
            )
        grid = grid_text(ENGINES[self.engine].grid_only or self.study.options.grid)
        return (
            f"The {self.engine} engine confirms {self.confirmed:,} of the {self.queries:,} last "
            f"safe and first broken levels{grid}, and contradicts none. Its solver answered "
            f"{self.solver_queries:,}."
        )

    def __repr__(self) -> str:
        return f"CrossCheck({str(self)!r})"

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "engine": self.engine,
            "passed": bool(self),
            "queries": self.queries,
            "solver_queries": self.solver_queries,
            "confirmed": self.confirmed,
            "findings": [
                {
                    "row": row,
                    "level": self.study.levels[level],
                    "kind": kind,
                    "text": text,
                    "input": None if at is None else self.study.inputs.named([row], at[None])[0],
                }
                for row, level, kind, text, at in self.findings
            ],
        }

    def summary(self) -> list[Block]:
        study = self.study
        blocks: list[Block] = [
            Text("Cross-check", "heading"),
            Text(str(self), "item" if self else "warning"),
        ]
        lines = [
            (study.row_name(found.row), study.levels.text(found.level), found.kind, found.text)
            for found in self.findings[:_LISTED]
        ]
        if lines:
            blocks.append(Grid(("Row", "Level", "Difference", "What happened"), lines, "<><<"))
        if len(self.findings) > _LISTED:
            blocks.append(Text(f"For the other {len(self.findings) - _LISTED:,}, use --json."))
        return blocks

    def _repr_html_(self) -> str:
        return to_html(self.summary())


def second_engine(study: Study, engine_name: str) -> Engine:
    """Raises `InputError` if that engine cannot check this study. Call it before long work."""
    if engine_name not in SECOND_OPINIONS:
        raise InputError(f"--cross-check takes smt or smv, not {engine_name!r}.")
    if engine_name == study.options.engine:
        raise InputError(f"--cross-check needs another engine than --engine {engine_name}.")
    return open_engine(engine_name, study.model.scorer, jobs=study.options.jobs)


def cross_check(
    study: Study, outcomes: Iterable[Outcome], engine_name: str, progress: Progress | None = None
) -> CrossCheck:
    """Decide each row's last safe level and first broken one again, with `engine_name`.

    The two levels share the row's `timeout`. `progress` counts levels.
    """
    engine, judge = second_engine(study, engine_name), _Judge(study, engine_name)
    claims: list[tuple[int, int, Break | None]] = []
    queries = []
    for outcome in outcomes:
        own: list[tuple[int, Break | None]] = [(outcome.proven, None)] * (outcome.proven > 0)
        own += [(outcome.broken.level, outcome.broken)] if outcome.broken else []
        for level, broken in own:
            claims.append((outcome.row, level, broken))
            queries.append(judge.query(outcome.row, level, study.options.timeout / len(own)))

    findings, solver_queries = [], 0
    if progress:
        progress(0, len(queries))
    with closing(engine.decide_each(queries)) as replies:
        for done, (position, reply) in enumerate(replies, 1):
            row, level, broken = claims[position]
            if found := judge.difference(row, broken, queries[position], reply):
                findings.append(Finding(row, level, *found))
            solver_queries += reply.solver_calls > 0
            if progress:
                progress(done, len(queries))
    findings.sort(key=lambda finding: (_KINDS.index(finding.kind), finding.row, finding.level))
    return CrossCheck(study, engine_name, len(queries), solver_queries, tuple(findings))


_Difference = tuple[Kind, str, Floats | None]


class _Judge:
    def __init__(self, study: Study, second: str) -> None:
        self.study, self.first, self.second = study, study.options.engine, second
        self.region = replace(study.region, grid=study.region.grid or ENGINES[second].grid_only)
        self.unsafe = cache(partial(Unsafe.outscored, classes=len(study.model.classes)))

    def query(self, row: int, level: int, seconds: float) -> Query:
        return Query(
            self.region.box(row, level), self.unsafe(self.study.labels[row]), True, seconds
        )

    def difference(
        self, row: int, broken: Break | None, query: Query, reply: Reply
    ) -> _Difference | None:
        """None if `reply` confirms that the level is `broken`, or else that it is safe."""
        if reply.answer is Answer.PROVEN:
            return self._proven_but_broken(query, broken.point) if broken else None
        if reply.point is None:
            return "open", reply.reason or f"{self.second} ran out of time", None
        clear = reply.answer is Answer.WITNESS
        if broken and clear:
            return None
        predicted = int(self.study.model.predict(reply.point[None])[0])
        replays = predicted not in (self.study.labels[row], -1)
        if broken and replays:
            return None
        # The native engine's proof covers rounding; a proof over the reals does not.
        if replays and (clear or not ENGINES[self.first].real_only):
            label = self.study.model.classes[predicted]
            told = f"{self.first} proved it, but onnxruntime gives {self.second}'s input"
            return "contradiction", f"{told} the class {label}", reply.point
        told = "an input within rounding of a tie"
        if clear:
            told = "an input that is unsafe over the reals, but keeps its class in onnxruntime"
        return "rounding", f"{self.second} finds {told}", reply.point

    def _proven_but_broken(self, query: Query, point: Floats) -> _Difference:
        box, network = query.box, self.study.model.scorer
        if (np.abs(box.nearest(point) - point) > box.rounding).any():
            return "grid", "safe on whole steps; the counterexample lies between them", point
        margin = query.unsafe.margin(network.evaluate(point[None]))[0]
        if 0 < margin <= 2 * network.rounding_reach(point[None]).max():
            return "rounding", "safe over the reals; the model's rounding changes the label", point
        told = f"{self.second} proved it, but onnxruntime confirms {self.first}'s counterexample"
        return "contradiction", told, point
