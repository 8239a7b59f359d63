"""The search for each row's tolerance: close in on the level where proofs meet counterexamples.

A first pass takes the rows in batches, side by side. It attacks them, replays what that finds, and
asks for the proofs that take little work. That settles most rows. The rest are then decided in
rounds, each within its own time.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, fields
from time import perf_counter

import numpy as np

from fannet.arrays import Flags, Floats, Ints, rows_of
from fannet.certifying.outcomes import Outcomes, Status
from fannet.certifying.prover import Prover, replies_with_points
from fannet.engines.protocol import Answer, Replies
from fannet.errors import RefutedProofError
from fannet.model.model import Model
from fannet.threads import each_part, parts_of, row_parts

_PARTS_PER_JOB = 4
_LEAST_VALUES = 2**13  # in a part; fewer take less time than the Python round them
_DECIDED_AT_ONCE = 2048
_SECONDS_TO_SPARE = 1.0  # with less, a tenth of the time is too little to prove a lower level

_NOT_REPLAYED = "onnxruntime does not confirm the counterexample that the engine found"

Replay = Callable[[Ints, Floats], Ints]
"""Given rows and a noisy copy of each, the classes that the user's model gives to the copies."""


@dataclass(eq=False)
class _Brackets(Outcomes):
    """Rows under search. Level `proven` is safe; `ceiling` is not, or is open, as `status` says.

    seconds: the time that each row has left.
    optimistic: whether to try the level just under the ceiling, rather than to bisect.
    """

    ceiling: Ints
    seconds: Floats
    optimistic: Flags

    @property
    def finished(self) -> Flags:
        return (self.ceiling == self.proven + 1) | (self.seconds <= 0)

    def next_levels(self) -> Ints:
        """After an attack, the level just under its counterexample nearly always holds."""
        return np.where(self.optimistic, self.ceiling - 1, (self.proven + self.ceiling) // 2)

    def allowances(self) -> Floats:
        """The time for the next query. Some is kept back, to prove a lower level if it runs out."""
        last = self.ceiling - self.proven == 2
        bold = self.optimistic & (self.seconds >= _SECONDS_TO_SPARE)
        return self.seconds * np.where(last, 1.0, np.where(bold, 0.9, 0.5))

    def cap(self, places: Ints, levels: Ints, status: Status) -> None:
        """Look no higher than `levels`, for the reason that `status` gives."""
        self.ceiling[places], self.status[places] = levels, status.code
        self.close[places], self.reason[places] = None, None
        self.optimistic[places] &= (self.queries[places] < 3) & (status is not Status.TIMEOUT)

    def outcomes(self, places: Ints) -> Outcomes:
        late = places[self.ceiling[places] > self.proven[places] + 1]
        self.cap(late, self.ceiling[late], Status.TIMEOUT)
        return Outcomes(*(rows_of(getattr(self, own.name), places) for own in fields(Outcomes)))


def search_rows(
    model: Model,
    prover: Prover,
    targets: Ints,
    rows: Ints,
    *,
    seconds: float,
    replay: Replay | None = None,
) -> Generator[Outcomes, None, None]:
    """Yield, as they finish, up to which level `rows` keep their classes in `targets`.

    The model must give each of them that class without noise. `seconds` is for each row.
    `replay` takes the place of `model.predict`, for a caller that knows the rows' own cells.
    """
    if not len(rows):
        return
    search = _Search(model, prover, targets, replay or (lambda _, points: model.predict(points)))
    jobs = prover.engine.jobs
    prover.engine.warm_up()

    def first_pass(part: slice, stop: Ints) -> tuple[Outcomes, _Brackets]:
        brackets = search.first_pass(rows[part], seconds, stop)
        finished = brackets.finished
        return brackets.outcomes(np.flatnonzero(finished)), brackets.take(~finished)

    # Several parts for each thread even out their work, if there is enough to be worth sharing.
    worthwhile = len(rows) * model.scorer.values_per_row // _LEAST_VALUES
    shares = min(worthwhile, _PARTS_PER_JOB * jobs) if jobs > 1 else 1
    parts = row_parts(len(rows), model.row_width, at_least=shares)
    unfinished = {}
    with closing(each_part(first_pass, parts, jobs)) as passes:
        for part, (settled, rest) in passes:
            unfinished[part.start] = rest
            if len(settled):
                yield settled

    if not any(unfinished.values()):
        return
    hard = _Brackets.join([unfinished[start] for start in sorted(unfinished)])
    for part in parts_of(len(hard), _DECIDED_AT_ONCE):
        brackets = hard.take(part)
        while len(brackets):
            yield from search.round(brackets)
            brackets = brackets.take(~brackets.finished)


@dataclass(frozen=True, eq=False)
class _Search:
    model: Model
    prover: Prover
    targets: Ints
    classes_of: Replay

    def first_pass(self, rows: Ints, seconds: float, stop: Ints) -> _Brackets:
        """Attack and screen `rows` in turn, until each is settled or needs more work."""
        started, region, count = perf_counter(), self.prover.region, len(rows)
        brackets = _Brackets(
            **vars(Outcomes.blank(rows, region.centre.shape[1], Status.DECIDED, 0)),
            ceiling=np.full(count, region.top + 1),
            seconds=np.full(count, float(seconds)),
            optimistic=np.full(count, self.prover.engine.attack_first),
        )
        brackets.point = rows_of(region.centre, rows)
        active = np.arange(count)
        self.attack(brackets, active, stop)
        while len(active := active[~brackets.finished[active]]) and not stop[0]:
            levels = brackets.next_levels()[active]
            replies = self.prover.screen(rows[active], levels, stop)
            if not (answered := replies.answer != Answer.TIMEOUT).all():
                active, levels, replies = active[answered], levels[answered], replies.take(answered)
            self.attack(brackets, self.absorb(brackets, active, levels, replies), stop)
        brackets.seconds -= (perf_counter() - started) / count
        return brackets

    def round(self, brackets: _Brackets) -> Generator[Outcomes, None, None]:
        """Ask one query for each row, and yield the rows that this finishes."""
        levels, refuted = brackets.next_levels(), [np.zeros(0, np.int64)]
        with closing(self.prover.decide(brackets.row, levels, brackets.allowances())) as decided:
            for places, replies in decided:
                brackets.seconds[places] -= replies.seconds
                refuted.append(self.absorb(brackets, places, levels[places], replies))
                if len(done := places[brackets.finished[places]]):
                    yield brackets.outcomes(done)
        again = np.concatenate(refuted)
        self.attack(brackets, again, np.zeros(1, np.int64))
        if len(done := again[brackets.finished[again]]):
            yield brackets.outcomes(done)

    def attack(self, brackets: _Brackets, places: Ints, stop: Ints) -> None:
        """Lower the rows' ceilings to the counterexamples that the engine's attack finds."""
        if not (len(places) and self.prover.engine.attack_first):
            return
        ceilings, starts = brackets.ceiling[places], rows_of(brackets.point, places)
        levels, points = self.prover.attack(brackets.row[places], ceilings, starts, stop)
        lowered = levels < ceilings
        self.replay(brackets, places[lowered], levels[lowered], rows_of(points, lowered))

    def absorb(self, brackets: _Brackets, places: Ints, levels: Ints, replies: Replies) -> Ints:
        """Take in the replies about `levels`. Returns the unfinished rows that they broke."""
        brackets.queries[places] += 1
        brackets.solver_queries[places] += replies.solver_calls > 0

        proven = replies.answer == Answer.PROVEN
        brackets.proven[places[proven]] = levels[proven]
        brackets.proof[places[proven]] = replies.proof[proven]
        for answer, status in ((Answer.TIMEOUT, Status.TIMEOUT), (Answer.UNKNOWN, Status.UNKNOWN)):
            if (own := replies.answer == answer).any():
                brackets.cap(places[own], levels[own], status)
                brackets.reason[places[own]] = replies.reason[own]

        # A tie is not safe, whichever way it falls in one run.
        tied = replies.answer == Answer.TIE
        if tied.any():
            brackets.cap(places[tied], levels[tied], Status.TIE)
            for place, point in zip(places[tied], replies.point[tied], strict=True):
                brackets.close[place] = point

        found = replies_with_points(replies)
        found = found[~tied[found]]
        flipped = self.replay(brackets, places[found], levels[found], replies.point[found])
        for k in found[~flipped]:
            one = slice(k, k + 1)
            self._unconfirmed(brackets, places[one], levels[one], replies.take(one))
        broken = places[found[flipped]]
        return broken[~brackets.finished[broken]]

    def replay(self, brackets: _Brackets, places: Ints, levels: Ints, points: Floats) -> Flags:
        """Run `points` in the user's model, and keep those that change the class. Says which."""
        if not len(places):
            return np.zeros(0, bool)
        labels = self.classes_of(brackets.row[places], points)
        flipped = (labels != self.targets[brackets.row[places]]) & (labels >= 0)
        places, levels = places[flipped], levels[flipped]
        if (levels <= brackets.proven[places]).any():
            raise RefutedProofError.about(self.model.name)
        brackets.broken[places], brackets.point[places] = levels, rows_of(points, flipped)
        brackets.predicted[places] = labels[flipped]
        brackets.cap(places, levels, Status.DECIDED)
        return flipped

    def _unconfirmed(self, brackets: _Brackets, place: Ints, level: Ints, reply: Replies) -> None:
        """One row's point keeps its class in the user's model. Rounding may explain that."""
        target = self.targets[brackets.row[place[0]]]
        close = reply.answer[0] == Answer.CLOSE or self.prover.real
        if not close and self.model.predict_as_onnx(reply.point)[0] not in (target, -1):
            self.model.check_agreement(reply.point)  # a fitted object rounds unlike its export
            close = True
        brackets.cap(place, level, Status.BORDERLINE if close else Status.UNKNOWN)
        if close:
            brackets.close[place[0]] = reply.point[0].copy()  # a view would keep its whole batch
        else:
            brackets.reason[place[0]] = _NOT_REPLAYED
