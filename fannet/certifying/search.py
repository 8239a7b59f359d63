"""The search for each row's tolerance: close in on the level where proofs meet counterexamples.

A first pass takes the rows in parts of about a second, side by side. It attacks them, replays what
that finds, and asks for the easy proofs. That settles most rows, and gives the rest two bounds.
Those are then decided in rounds: first at the level that the user expects, and then wherever
`schedule` finds most to gain. So the search can be stopped at any moment.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from time import perf_counter

import numpy as np

from fannet.arrays import Flags, Floats, Ints, rows_of
from fannet.certifying import schedule
from fannet.certifying.budget import PART_SECONDS, Budget, Paced
from fannet.certifying.edges import ends_on_cut
from fannet.certifying.outcomes import Outcomes, Status
from fannet.certifying.prover import Prover, replies_with_points
from fannet.certifying.schedule import Brackets, Round, Went
from fannet.engines.protocol import Answer, Replies
from fannet.errors import RefutedProofError
from fannet.model.model import Model
from fannet.threads import on_threads, row_parts

_PARTS_PER_JOB = 4
_QUERIES_A_ROW = 3  # in the first pass, for a row that is hard
_LEAST_VALUES = 2**13  # in a part; fewer take less time than the Python round them
_SHARE_FOR_AT = 2 / 3  # of the budget, and of a row's time, that the expected level may take

_NOT_REPLAYED = "onnxruntime does not confirm the counterexample that the engine found"

Replay = Callable[[Ints, Floats], Ints]
"""Given rows and a noisy copy of each, the classes that the user's model gives to the copies."""


Interim = Callable[[Outcomes], None]
"""Told the bounds of rows that are still under search, whenever they have moved."""


def search_rows(
    model: Model,
    prover: Prover,
    targets: Ints,
    rows: Ints,
    *,
    seconds: float = np.inf,
    budget: Budget | None = None,
    at: int | None = None,
    known: Outcomes | None = None,
    interim: Interim | None = None,
    replay: Replay | None = None,
) -> Generator[Outcomes, None, None]:
    """Yield, once for each of `rows`, up to which level it keeps its class in `targets`.

    The model must give each of them that class without noise.
    seconds: for each row. budget: for all of them, after the first pass.
    at: the level to settle first. known: the bounds that an earlier search left for some rows.
    replay: takes the place of `model.predict`, for a caller that knows the rows' own values.
    """
    if not len(rows):
        return
    classes_of = replay or (lambda _, points: model.predict(points))
    search = _Search(model, prover, targets, classes_of, interim or (lambda _: None))
    jobs, budget = prover.engine.jobs, budget or Budget()
    prover.engine.warm_up()

    # Several parts for each thread even out their work, if there is enough to be worth sharing.
    worthwhile = len(rows) * model.scorer.values_per_row // _LEAST_VALUES
    shares = min(worthwhile, _PARTS_PER_JOB * jobs) if jobs > 1 else 1
    most = row_parts(len(rows), model.row_width, at_least=shares)[0].stop
    first = int(PART_SECONDS / (_QUERIES_A_ROW * prover.screening_seconds))
    parts = Paced(len(rows), first, most)

    stop, unfinished = np.zeros(1, np.int64), {}

    def first_passes() -> Iterator[tuple[slice, Outcomes, Brackets]]:
        while not stop[0] and (part := next(parts, None)):
            with parts.timing(part):
                brackets = search.first_pass(rows[part], seconds, known, stop)
            finished = brackets.finished
            yield part, brackets.outcomes(np.flatnonzero(finished)), brackets.take(~finished)

    workers = [first_passes] * (jobs if len(rows) > min(first, most) else 1)
    with closing(on_threads(workers, lambda: stop.fill(1))) as arrivals:
        for part, settled, rest in chain.from_iterable(arrivals):
            unfinished[part.start] = rest
            if len(settled):
                yield settled
            search.tell(rest, np.arange(len(rest)))

    if not any(unfinished.values()):
        return
    hard = Brackets.join([unfinished.pop(start) for start in sorted(unfinished)])
    with budget.spending():
        if at is not None:
            yield from search.settle_level(hard, at, budget.share(_SHARE_FOR_AT))
        class_sizes = np.bincount(targets[rows])
        yield from search.narrow(hard, 1 / class_sizes[targets[hard.row]], budget)
    if len(late := np.flatnonzero(~hard.finished)):
        yield hard.outcomes(late)


@dataclass(frozen=True, eq=False)
class _Search:
    model: Model
    prover: Prover
    targets: Ints
    classes_of: Replay
    interim: Interim

    def first_pass(
        self, rows: Ints, seconds: float, known: Outcomes | None, stop: Ints
    ) -> Brackets:
        """Attack and screen `rows`, until each is settled or has the best bound that is cheap."""
        started, region, count = perf_counter(), self.prover.region, len(rows)
        brackets = Brackets(
            **vars(Outcomes.blank(rows, region.centre.shape[1], Status.DECIDED, 0)),
            ceiling=np.full(count, region.top + 1),
            seconds=np.full(count, float(seconds)),
            boldness=np.full(count, 1.0 if self.prover.engine.attack_first else 0.5),
            aim=np.zeros(count, np.int64),
            time_slice=np.zeros(count),
        )
        brackets.point = rows_of(region.centre, rows)
        active = np.arange(count)
        self.attack(brackets, active, stop)
        if known is not None:
            self.resume(brackets, known)
        too_hard = np.full(count, region.top + 1)  # the lowest level that `screen` has left open
        while not stop[0]:
            proven, ceiling = brackets.proven[active], brackets.ceiling[active]
            hard = too_hard[active]
            levels = np.where(hard < ceiling, (proven + hard) // 2, brackets.next_levels(active))
            asked = (proven < levels) & (levels < ceiling)
            if not asked.any():
                break
            active, levels = active[asked], levels[asked]
            replies = self.prover.screen(rows[active], levels, stop)
            late = replies.answer == Answer.TIMEOUT
            too_hard[active[late]] = levels[late]
            self.attack(brackets, self.absorb(brackets, active, levels, replies), stop)
        brackets.seconds -= (perf_counter() - started) / count
        return brackets

    def resume(self, brackets: Brackets, known: Outcomes) -> None:
        """Take from `known` each bound that is better than the attack's."""
        _, places, own = np.intersect1d(brackets.row, known.row, return_indices=True)
        before = known.take(own)
        lower = (before.broken > 0) & (before.broken < brackets.ceiling[places])
        for name in ("broken", "point", "predicted"):
            getattr(brackets, name)[places[lower]] = getattr(before, name)[lower]
        brackets.cap(places[lower], before.broken[lower], Status.DECIDED)
        broken, proven = brackets.broken[places], np.maximum(before.proven, brackets.proven[places])
        if ((broken > 0) & (broken <= proven)).any():
            raise RefutedProofError.about(self.model.name)
        higher = before.proven > brackets.proven[places]
        for name in ("proven", "proof"):
            getattr(brackets, name)[places[higher]] = getattr(before, name)[higher]

    def settle_level(
        self, brackets: Brackets, level: int, budget: Budget
    ) -> Generator[Outcomes, None, None]:
        """Decide `level` for every row, in slices that grow fourfold."""
        jobs, spare = self.prover.engine.jobs, (1 - _SHARE_FOR_AT) * brackets.seconds
        spare[np.isinf(spare)] = 0.0
        slices = schedule.first_slices(brackets, budget, jobs, 1.0)
        while len((asked := schedule.round_at(brackets, level, slices, spare, budget, jobs))[0]):
            yield from self.ask(brackets, asked, budget)
            slices[asked.places] *= 4

    def narrow(
        self, brackets: Brackets, weights: Floats, budget: Budget
    ) -> Generator[Outcomes, None, None]:
        """Bring the rows' bounds together, until they meet or the time is up."""
        jobs = self.prover.engine.jobs
        brackets.time_slice = schedule.first_slices(brackets, budget, jobs, 0.1)
        while len((asked := schedule.narrowing_round(brackets, weights, budget, jobs)).places):
            went = yield from self.ask(brackets, asked, budget)
            schedule.adapt(brackets, asked, went)

    def ask(
        self, brackets: Brackets, asked: Round, budget: Budget
    ) -> Generator[Outcomes, None, Went]:
        """Yield the rows that a round finishes. Returns how its queries went."""
        count = len(asked.places)
        went = Went(np.zeros(count, bool), np.zeros(count), np.full(count, np.nan))
        refuted = [np.zeros(0, np.int64)]
        rows = brackets.row[asked.places]
        with closing(self.prover.decide(rows, asked.levels, asked.seconds, budget.left)) as decided:
            for own, replies in decided:
                places, late = asked.places[own], replies.answer == Answer.TIMEOUT
                # An engine that gives up early has still had its turn.
                spent = np.maximum(replies.seconds, np.where(late, asked.seconds[own], 0.0))
                went.timed_out[own], went.seconds[own], went.reach[own] = late, spent, replies.reach
                left = brackets.seconds[places]
                brackets.seconds[places] = np.subtract(
                    left, spent, out=np.zeros(len(own)), where=spent < left
                )
                refuted.append(self.absorb(brackets, places, asked.levels[own], replies))
                yield from self._moved(brackets, places[~late | brackets.finished[places]])
        again = np.concatenate(refuted)
        self.attack(brackets, again, np.zeros(1, np.int64))
        yield from self._moved(brackets, again)
        return went

    def _moved(self, brackets: Brackets, places: Ints) -> Generator[Outcomes, None, None]:
        finished = brackets.finished[places]
        if finished.any():
            yield brackets.outcomes(places[finished])
        self.tell(brackets, places[~finished])

    def tell(self, brackets: Brackets, places: Ints) -> None:
        if len(places):
            self.interim(brackets.outcomes(places))

    def attack(self, brackets: Brackets, places: Ints, stop: Ints) -> None:
        """Lower the rows' ceilings to the counterexamples that the engine's attack finds."""
        if not (len(places) and self.prover.engine.attack_first):
            return
        ceilings, starts = brackets.ceiling[places], rows_of(brackets.point, places)
        levels, points = self.prover.attack(brackets.row[places], ceilings, starts, stop)
        lowered = levels < ceilings
        self.replay(brackets, places[lowered], levels[lowered], rows_of(points, lowered))

    def absorb(self, brackets: Brackets, places: Ints, levels: Ints, replies: Replies) -> Ints:
        """Take in the replies about `levels`. Returns the unfinished rows that they broke."""
        brackets.queries[places] += replies.answer != Answer.TIMEOUT
        brackets.solver_queries[places] += replies.solver_calls > 0

        proven = replies.answer == Answer.PROVEN
        brackets.proven[places[proven]] = levels[proven]
        brackets.proof[places[proven]] = replies.proof[proven]
        if (unknown := replies.answer == Answer.UNKNOWN).any():
            brackets.cap(places[unknown], levels[unknown], Status.UNKNOWN)
            brackets.reason[places[unknown]] = replies.reason[unknown]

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

    def replay(self, brackets: Brackets, places: Ints, levels: Ints, points: Floats) -> Flags:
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

    def _unconfirmed(self, brackets: Brackets, place: Ints, level: Ints, reply: Replies) -> None:
        """One row's point keeps its class in the user's model. Rounding may explain that."""
        target = self.targets[brackets.row[place[0]]]
        close = reply.answer[0] == Answer.CLOSE or self.prover.real
        if not close and self.model.predict_as_onnx(reply.point)[0] not in (target, -1):
            self.model.check_agreement(reply.point)  # a fitted object rounds unlike its export
            close = True
        status = Status.BORDERLINE if close else Status.UNKNOWN
        row, region = brackets.row[place], self.prover.region
        if close and ends_on_cut(self.model, region, row, reply.point, self.targets[row])[0]:
            status = Status.TIE
        brackets.cap(place, level, status)
        if close:
            brackets.close[place[0]] = reply.point[0].copy()  # a view would keep its whole batch
        else:
            brackets.reason[place[0]] = _NOT_REPLAYED
