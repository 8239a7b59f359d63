"""What every engine is asked, and what it may answer. Engines know no tables and no labels.

Queries and replies travel in batches of arrays. `Query` and `Reply` are one entry of a batch, for
the engines that hand queries to an outside solver one at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fannet.arrays import Batch, Floats, Ints, Objects, Selection
from fannet.model.scorer import Scorer
from fannet.proofs.protocol import Unsafe, UnsafeSets
from fannet.proofs.record import ENTRY_BYTES
from fannet.regions.box import Box
from fannet.regions.region import Region


class Query(NamedTuple):
    """Can a point of `box` give scores in `unsafe`?

    real: ask about the stored weights over the reals, and not the model as it is deployed.
    seconds: the time allowed, counted from when the engine starts on this query.
    record: return a record of the proof, if the engine can write one.
    """

    box: Box
    unsafe: Unsafe
    real: bool = False
    seconds: float = np.inf
    seed: int = 0
    record: bool = False


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch of `Query`. `boxes` is a stack, and `seconds` and `seeds` are [queries]."""

    boxes: Box
    unsafe: UnsafeSets
    seconds: Floats
    seeds: Ints
    real: bool = False
    record: bool = False

    @classmethod
    def of(cls, queries: Sequence[Query]) -> "Queries":
        """One or more queries. They are asked over the reals only if all of them say so."""
        boxes, unsafe, real, seconds, seeds, record = zip(*queries, strict=True)
        arrays = np.array(seconds, float), np.array(seeds, np.int64)
        return cls(Box.stack(boxes), UnsafeSets.of(unsafe), *arrays, all(real), any(record))

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, position: int) -> Query:
        box, unsafe = self.boxes.take(position), self.unsafe.one(position)
        seconds, seed = float(self.seconds[position]), int(self.seeds[position])
        return Query(box, unsafe, self.real, seconds, seed, self.record)

    def take(self, chosen: Selection) -> "Queries":
        boxes, unsafe = self.boxes.take(chosen), self.unsafe.take(chosen)
        seconds, seeds = self.seconds[chosen], self.seeds[chosen]
        return Queries(boxes, unsafe, seconds, seeds, self.real, self.record)


HURRIED = "only searched briefly, for lack of time"
"""The reason for an unknown answer, once a slow attack has run out of time."""


class Answer(IntEnum):
    PROVEN = 0
    """No point of the box is unsafe."""
    WITNESS = 1
    """`point` is unsafe over the reals. It is a counterexample only once it has been replayed."""
    CLOSE = 2
    """`point` is within rounding of the unsafe set, and no point is clearly inside it.

    If the box's centre or a member's own vote is a tie, only a short search has looked for one."""
    TIMEOUT = 3
    """The time or the work allowed ran out."""
    UNKNOWN = 4
    """Open for the `reason` given."""
    TIE = 5
    """`point` is exactly on the edge of the unsafe set, as a tied vote is, and none is inside."""


WITH_POINT = (Answer.WITNESS, Answer.CLOSE, Answer.TIE)
"""The answers that come with a point."""


class Reply(NamedTuple):
    """An engine's answer, with the `seconds` it took and the calls made to an outside solver.

    reach: the multiple of the box's radius that the engine expects to prove, if it can tell. After
        a time-out with 1 or more, it is worth asking the same again.
    """

    answer: Answer
    point: Floats | None = None
    reason: str | None = None
    proof: bytes | None = None
    seconds: float = 0.0
    solver_calls: int = 0
    reach: float | None = None


@dataclass(eq=False)
class Replies(Batch):
    """A batch of `Reply`. `point` is [queries, inputs], and counts for the answers `WITH_POINT`."""

    answer: Ints
    point: Floats
    reason: Objects
    proof: Objects
    seconds: Floats
    solver_calls: Ints
    reach: Floats

    @classmethod
    def open(cls, count: int, inputs: int, *, answer: Answer = Answer.TIMEOUT) -> "Replies":
        """Replies to fill in. Each starts with this `answer`."""
        return cls(
            answer=np.full(count, answer, np.int64),
            point=np.zeros((count, inputs)),
            reason=np.full(count, None),
            proof=np.full(count, None),
            seconds=np.zeros(count),
            solver_calls=np.zeros(count, np.int64),
            reach=np.full(count, np.nan),
        )

    def take_proofs(self, written: bytes, entries: Ints, first: int = 0) -> None:
        """Share out records of so many `entries`, `written` end to end, from reply `first` on."""
        ends = np.cumsum([0, *entries]) * ENTRY_BYTES
        for k in np.flatnonzero(
            self.answer[first : first + len(entries)] == Answer.PROVEN
        ).tolist():
            self.proof[first + k] = written[ends[k] : ends[k + 1]]

    def __getitem__(self, position: int) -> Reply:
        answer = Answer(self.answer[position])
        return Reply(
            answer,
            self.point[position] if answer in WITH_POINT else None,
            self.reason[position],
            self.proof[position],
            float(self.seconds[position]),
            int(self.solver_calls[position]),
            None if np.isnan(self.reach[position]) else float(self.reach[position]),
        )


Decided = Generator[tuple[Ints, Replies], None, None]
"""The positions of some queries in their batch, and the replies to them, as they are settled."""


def batched(settled: Sequence[tuple[int, Reply]], inputs: int) -> tuple[Ints, Replies]:
    """Single replies, each with its query's position, as `Engine.decide` yields them."""
    replies = Replies.open(len(settled), inputs)
    for place, (_, reply) in enumerate(settled):
        for name, value in reply._asdict().items():
            if value is not None:
                getattr(replies, name)[place] = value
    return np.array([position for position, _ in settled], np.int64), replies


class Engine(ABC):
    """Decides queries about one scorer. `registry` says which engines there are.

    It is built as `SomeEngine(scorer, jobs=...)`, which raises `InputError` with the reason if it
    cannot express that scorer. `attack` and `screen` do a bounded amount of work on the calling
    thread, and several threads may call them at once. They return soon once `stop[0]` is set.
    """

    jobs: int
    scorer: Scorer | None = None
    """What it decides about. `registry.open_engine` sets it."""
    seed = 0
    """For any random choices of `attack`. `registry.open_engine` sets it."""
    attack_first = False
    """Whether `attack` nearly always finds a row's breaking level, so that one proof is enough."""
    slow_attack = False
    """Whether `attack` runs the user's model so often that it must come out of the budget."""

    def within(self, seconds: float) -> "Engine":
        """The same engine, but a slow attack is brief once `seconds` have passed from now."""
        return self

    def warm_up(self) -> None:  # noqa: B027 (an engine need not compile anything)
        """Load or compile the engine's loops now, where Ctrl-C reaches and no clock runs."""

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        """Seek an unsafe point for each row of `region`, at as low a level as can be found.

        The search for a row starts from its point of `starts`, and stays under its level of
        `below`. Returns the levels, unchanged where nothing was found, and the points.
        """
        return below, starts

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        """Settle the queries that take little work. The rest are time-outs, whatever `seconds`."""
        return Replies.open(*queries.boxes.centre.shape)

    @abstractmethod
    def decide(self, queries: Queries) -> Decided:
        """Work on each query for its `seconds`, on `jobs` threads. Closing stops all work."""

    def decide_each(self, queries: Sequence[Query]) -> Generator[tuple[int, Reply], None, None]:
        """`decide` for a few queries, one reply at a time."""
        if not queries:
            return
        with closing(self.decide(Queries.of(queries))) as decided:
            for positions, replies in decided:
                yield from ((position, replies[k]) for k, position in enumerate(positions.tolist()))
