"""Puts rows and levels to an engine as boxes: one each, or a cover for events and shared errors.

This is the only place where rows and levels become an engine's boxes: one for each, or as many as
`covering` needs for events and shared errors. Every point that comes back lies in its row's region.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from time import perf_counter

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.certifying.budget import Budget, Paced, alarm
from fannet.certifying.shared_bounds import SharedBound, bound_for
from fannet.engines.protocol import (
    WITH_POINT,
    Answer,
    Decided,
    Engine,
    Queries,
    Replies,
    UnsafeSets,
)
from fannet.proofs.covers import OF_BOX, OF_SHARED_ERRORS, pack_piece
from fannet.proofs.shared import pack_slopes
from fannet.regions.box import Box
from fannet.regions.members import nearest_members
from fannet.regions.region import MAX_DEPTH, Pieces, Region
from fannet.regions.sources import Shifts
from fannet.threads import all_parts, parts_of

# Deciding regions that are not boxes, with any engine: those with events or shared errors.
#
# An event is one more box. A shared fraction is covered by boxes over pieces of its range. Such a
# box holds more than the region does, so its witness counts for nothing: the piece is tried at
# fixed fractions, where the region is a box, and is then halved. A query is proven once all its
# pieces are. For linear models and networks of ReLUs, `shared_bounds` proves pieces that no box
# could.


_VALUES_AT_ONCE = 2**18
_SCREENED_PIECES = 64  # for each scenario of a query
_SCREENED_IN_VAIN = 64  # boxes of a query that the engine leaves open, which are the dear ones
_DEPTH_WHEN_STUCK = 4  # to which a witness is sought, once a query cannot be proven
_CORNERS = 16
_TOO_FINE = "a shared error could not be split finely enough"

_PRECEDENCE = [
    Answer.PROVEN,
    Answer.TIMEOUT,
    Answer.UNKNOWN,
    Answer.TIE,
    Answer.CLOSE,
    Answer.WITNESS,
]
_RANK = np.argsort(_PRECEDENCE)
"""For each answer, its place in `_PRECEDENCE`. Of its pieces' answers, a query takes the latest."""
_ON_THE_EDGE = [Answer.TIE, Answer.CLOSE]
"""These also say that no point lies clearly inside the unsafe set, which all pieces must show."""


@dataclass(frozen=True, eq=False)
class Coverer:
    """`Prover`'s three methods for a region that is not `plain`. The fields are the same."""

    engine: Engine
    region: Region
    unsafe: UnsafeSets
    seed: int
    real: bool
    record: bool

    def attack(self, rows: Ints, below: Ints, starts: Floats, stop: Ints) -> tuple[Ints, Floats]:
        levels, points = np.array(below), np.array(starts)
        for part in self._groups(len(rows)):
            self._attack_scenarios(rows[part], levels[part], points[part], stop)
            if self.region.shared:
                self._attack_fractions(rows[part], levels[part], points[part], stop)
        return levels, points

    def screen(self, rows: Ints, levels: Ints, stop: Ints) -> Replies:
        replies = Replies.open(len(rows), self.region.centre.shape[1])
        for part in self._groups(len(rows)):
            cover = _Cover(self, rows[part], levels[part], None, stop)
            for positions, settled in cover.run():
                replies.put(part.start + positions, settled)
        return replies

    def decide(self, rows: Ints, levels: Ints, seconds: Floats, within: float) -> Decided:
        parts = Paced(len(rows), self.engine.jobs, self._queries_at_once)
        deadline = perf_counter() + within
        with alarm(within) as stop:
            for part in parts:
                cover = _Cover(self, rows[part], levels[part], seconds[part], stop, deadline)
                with parts.timing(part):
                    for positions, settled in cover.run():
                        yield part.start + positions, settled

    @cached_property
    def bound(self) -> SharedBound | None:
        return bound_for(self.engine.scorer)

    @cached_property
    def pieces_at_once(self) -> int:
        return max(1, _VALUES_AT_ONCE // self.region.centre.shape[1] // (len(self._corners) + 1))

    def queries(self, pieces: Pieces, boxes: Box) -> Queries:
        unsafe, seconds = self.unsafe.take(pieces.row), np.full(len(pieces), np.inf)
        return Queries(boxes, unsafe, seconds, self.seed + pieces.row, self.real, self.record)

    def probes(self, pieces: Pieces, shifts: Shifts) -> tuple[Pieces, Shifts, Floats]:
        """Each of `pieces`, with its `shifts`, once for each set of fractions worth a try."""
        low, high = pieces.fractions(shifts)
        if self.bound:
            worst = self.bound.examine(shifts, low, high, self.unsafe.take(pieces.row)).worst
            # Pieces shrink to points, so their corners come as near as is needed to any fractions.
            return pieces, shifts, worst
        roots = np.flatnonzero(pieces.number == 1)
        corners = np.where(self._corners, high[roots, np.newaxis], low[roots, np.newaxis])
        fractions = np.vstack([(low + high) / 2, corners.reshape(-1, low.shape[1])])
        own = np.concatenate([np.arange(len(pieces)), np.repeat(roots, len(self._corners))])
        return pieces.take(own), shifts.take(own), fractions

    @cached_property
    def _corners(self) -> Flags:
        """[corners, shared errors]: which fractions are at their highest. All, or a random few."""
        count = len(self.region.shared)
        if 2**count > _CORNERS:
            return np.random.default_rng(self.seed).random((_CORNERS, count)) < 0.5
        return np.array(list(product([False, True], repeat=count)), bool)

    @property
    def _queries_at_once(self) -> int:
        return max(1, self.pieces_at_once // len(self.region.scenarios))

    def _groups(self, count: int) -> list[slice]:
        return parts_of(count, self._queries_at_once)

    def _attack_scenarios(self, rows: Ints, levels: Ints, points: Floats, stop: Ints) -> None:
        """Lower `levels` by an attack on each scenario, with shared errors at 0."""
        pieces = Pieces.roots(self.region, rows, levels)
        region = self.region.after(pieces.row, pieces.scenario)
        found, at = self._attack(pieces, region, pieces.level, points[pieces.owner], stop)
        best = _first_of_each(pieces.owner, found, pieces.scenario)
        lowered = found[best] < levels
        levels[lowered], points[lowered] = found[best[lowered]], at[best[lowered]]

    def _attack_fractions(self, rows: Ints, levels: Ints, points: Floats, stop: Ints) -> None:
        """Lower `levels` by bisection, with attacks at fixed fractions of each level tried."""
        clear, tried = np.zeros(len(rows), np.int64), levels - 1
        while len(own := np.flatnonzero(tried > clear)) and not stop[0]:
            pieces = Pieces.roots(self.region, rows[own], tried[own])
            probes, shifts, fractions = self.probes(pieces, pieces.shifts(self.region))
            shifted = shifts.moved(shifts.shift(fractions))
            region = self.region.after(probes.row, probes.scenario)
            region = replace(region, centre=shifted, recorded=region.centre)
            found, at = self._attack(probes, region, probes.level + 1, shifted, stop)
            best = _first_of_each(probes.owner, found, probes.scenario)
            hit = found[best] <= tried[own]
            levels[own[hit]], clear[own[~hit]] = tried[own[hit]], tried[own[~hit]]
            points[own[hit]] = shifts.at(fractions).nearest(at)[best[hit]]
            tried = (clear + levels) // 2

    def _attack(
        self, pieces: Pieces, region: Region, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        """The engine's attack on the plain `region` of each piece, whose centre may be unsafe."""
        each, unsafe = np.arange(len(pieces)), self.unsafe.take(pieces.row)
        starts = nearest_members(region, each, np.minimum(below, region.top), starts)
        found, at = self.engine.attack(region, unsafe, below, starts, stop)
        at = nearest_members(region, each, np.minimum(found, region.top), at)
        if self.engine.scorer is not None:
            # An event or a bias that is unsafe by itself is shown with no other noise.
            alone = unsafe.margins(self.engine.scorer.evaluate(region.centre)) < 0
            found, at[alone] = np.where(alone, 1, found), region.centre[alone]
        return found, at


def _screened(engine: Engine, queries: Queries, stop: Ints) -> Replies:
    """`Engine.screen`. Nothing rests on a call that was cut short."""
    replies = engine.screen(queries, stop)
    return Replies.open(*queries.boxes.centre.shape) if stop[0] else replies


def _first_of_each(owners: Ints, *keys: Ints) -> Ints:
    """For each owner in turn, the position of its entry that sorts first by `keys`."""
    order = np.lexsort((*reversed(keys), owners))
    return order[np.unique(owners[order], return_index=True)[1]]


class _Cover:
    """The work on some queries. With no `seconds` they are only screened.

    All that is still open at `stop`, or at the `deadline` on `perf_counter`, is a time-out.
    """

    def __init__(
        self,
        coverer: Coverer,
        rows: Ints,
        levels: Ints,
        seconds: Floats | None,
        stop: Ints,
        deadline: float = np.inf,
    ) -> None:
        self.coverer, self.region, self.seconds, self.stop = coverer, coverer.region, seconds, stop
        self.deadline, self.pending = deadline, Pieces.roots(self.region, rows, levels)
        self.replies = Replies.open(len(rows), self.region.centre.shape[1])
        self.replies.answer[:] = Answer.PROVEN
        # The latest by `_PRECEDENCE` of the answers that left a piece open; proven if none did.
        self.gaps = self.replies.answer.copy()
        self.pieces_left = _SCREENED_PIECES * self._count(self.pending)
        self.in_vain = np.zeros(len(rows), np.int64)
        self.proofs: list[list[bytes | None]] = [[] for _ in rows]

    def run(self) -> Decided:
        untold = np.ones(len(self.replies), bool)
        while len(self.pending):
            # The newest pieces go first, so that few are ever waiting.
            split = max(0, len(self.pending) - self.coverer.pieces_at_once)
            pieces = self.pending.take(slice(split, None))
            self.pending = self.pending.take(slice(split))
            self.pending = self._worthwhile(Pieces.join([self.pending, self._step(pieces)]))
            if len(done := np.flatnonzero(untold & (self._count(self.pending) == 0))):
                untold[done] = False
                self._own_up_to_gaps(done)
                for query in done[self.replies.answer[done] == Answer.PROVEN].tolist():
                    if self.coverer.record and None not in (own := self.proofs[query]):
                        self.replies.proof[query] = b"".join(filter(None, own))
                yield done, self.replies.take(done)

    def _own_up_to_gaps(self, queries: Ints) -> None:
        """A piece that was left open may hold a witness, which a tie elsewhere must not hide."""
        answer, gaps = self.replies.answer, self.gaps[queries]
        on_edge = np.isin(answer[queries], _ON_THE_EDGE)
        answer[queries[on_edge & (gaps == Answer.TIMEOUT)]] = Answer.TIMEOUT
        answer[queries[on_edge & (gaps == Answer.UNKNOWN)]] = Answer.CLOSE

    def _step(self, pieces: Pieces) -> Pieces:
        """Examine `pieces`, and return those that take their place."""
        if self.stop[0]:
            return pieces
        self.pieces_left -= self._count(pieces)
        boxes = pieces.boxes(self.region)
        replies = self._ask(pieces, boxes)
        proven = replies.answer == Answer.PROVEN
        self._keep_proofs(pieces.take(proven), OF_BOX, replies.proof[proven])
        pieces, boxes, replies = pieces.take(~proven), boxes.take(~proven), replies.take(~proven)
        # A slanted piece is one that a shared error moves, so its box holds more than it does.
        slanted = np.asarray(pieces.shifts(self.region).shared.any(axis=(1, 2)))

        # A box that ran out of time is asked again, with the time that the others have left over.
        again = ~slanted & (replies.answer == Answer.TIMEOUT) & (self.seconds is not None)
        if again.any():
            again &= self._time_left()[pieces.owner] > 2 * replies.seconds + 0.01
            again &= self.pieces_left[pieces.owner] > 0
        final = ~slanted & ~again
        self._note(pieces.take(final), boxes.take(final), replies.take(final))
        if not slanted.any():
            return pieces.take(again)

        unknown = slanted & (replies.answer == Answer.UNKNOWN)
        self._note(pieces.take(unknown), boxes.take(unknown), replies.take(unknown))
        # A box that is only on the edge has no news for a query that is known to be.
        known = _RANK[replies.answer] <= _RANK[self.replies.answer[pieces.owner]]
        known &= np.isin(replies.answer, _ON_THE_EDGE)
        halves = self._refine(pieces.take(slanted & ~known))
        return Pieces.join([pieces.take(again), halves])

    def _left_by_bound(self, pieces: Pieces) -> Pieces:
        """The pieces that a `SharedBound` does not prove."""
        coverer, started = self.coverer, perf_counter()
        if not (coverer.bound and len(pieces)):
            return pieces
        shifts, unsafe = pieces.shifts(self.region), coverer.unsafe.take(pieces.row)
        low, high = pieces.fractions(shifts)
        safe, _, slopes = coverer.bound.examine(shifts, low, high, unsafe, real=coverer.real)
        self._keep_proofs(pieces.take(safe), OF_SHARED_ERRORS, map(pack_slopes, slopes[safe]))
        self._charge(pieces, started)
        return pieces.take(~safe)

    def _refine(self, pieces: Pieces) -> Pieces:
        """Of pieces whose boxes are not proven: try a bound, then probes, and then halves."""
        if self.stop[0] or not len(pieces := self._left_by_bound(pieces)):
            return pieces
        probes, shifts, fractions = self.coverer.probes(pieces, pieces.shifts(self.region))
        boxes = shifts.at(fractions)
        replies = self._ask(probes, boxes)
        told = replies.answer != Answer.TIMEOUT
        self._note(probes.take(told), boxes.take(told), replies.take(told))
        deepest = pieces.depth >= MAX_DEPTH
        self._leave_open(pieces.owner[deepest], Answer.UNKNOWN, _TOO_FINE)
        return pieces.take(~deepest).halves()

    def _ask(self, pieces: Pieces, boxes: Box) -> Replies:
        """Screen `boxes`. Those left open are decided, each in a share of its query's time."""
        started, engine = perf_counter(), self.coverer.engine
        queries = self.coverer.queries(pieces, boxes)
        replies = _screened(engine, queries, self.stop)
        self._charge(pieces, started)
        replies.seconds[:] = 0.0
        hard = np.flatnonzero(replies.answer == Answer.TIMEOUT)
        self.in_vain += self._count(pieces.take(hard))
        left = self.deadline - perf_counter()
        if self.seconds is None or not len(hard) or left <= 0:
            return replies
        owners = pieces.owner[hard]
        sharing = np.bincount(owners)[owners] * (2 if self.region.shared else 1)
        seconds = np.clip(self._time_left()[owners] / sharing, 0.0, left)
        if (wanted := seconds.sum() / engine.jobs) > left:
            seconds *= left / wanted
        queries.seconds[hard] = seconds
        with closing(engine.decide(queries.take(hard))) as decided:
            for positions, found in decided:
                replies.put(hard[positions], found)
                if self.stop[0]:
                    break
        np.add.at(self.replies.seconds, owners, replies.seconds[hard])
        np.add.at(self.replies.solver_calls, owners, replies.solver_calls[hard])
        return replies

    def _worthwhile(self, pieces: Pieces) -> Pieces:
        """The pieces that could still change an answer, and that there is time for."""
        unbroken = self.replies.answer[pieces.owner] != Answer.WITNESS
        stuck = self.gaps[pieces.owner] != Answer.PROVEN
        pieces = pieces.take(unbroken & (~stuck | (pieces.depth <= _DEPTH_WHEN_STUCK)))
        if self.seconds is None:
            spent = (self.pieces_left < self._count(pieces)) | (self.in_vain >= _SCREENED_IN_VAIN)
        else:
            spent = self._time_left() <= 0
        late = spent[pieces.owner] | bool(self.stop[0])
        self._leave_open(pieces.owner[late], Answer.TIMEOUT, None)
        return pieces.take(~late)

    def _note(self, pieces: Pieces, boxes: Box, replies: Replies) -> None:
        """Give each query the most telling of these replies about its region, if that is news."""
        for answer in (Answer.TIMEOUT, Answer.UNKNOWN):
            self._note_gaps(pieces.owner[replies.answer == answer], answer)
        ranks = _RANK[replies.answer]
        best = _first_of_each(pieces.owner, -ranks, pieces.scenario)
        best = best[ranks[best] > _RANK[self.replies.answer[pieces.owner[best]]]]
        owners = pieces.owner[best]
        self.replies.answer[owners] = replies.answer[best]
        self.replies.reason[owners] = replies.reason[best]
        self.replies.point[owners] = boxes.take(best).nearest(replies.point[best])

    def _note_gaps(self, owners: Ints, answer: Answer) -> None:
        self.gaps[owners[_RANK[self.gaps[owners]] < _RANK[answer]]] = answer

    def _leave_open(self, owners: Ints, answer: Answer, reason: str | None) -> None:
        self._note_gaps(owners, answer)
        owners = owners[_RANK[self.replies.answer[owners]] < _RANK[answer]]
        self.replies.answer[owners], self.replies.reason[owners] = answer, reason

    def _keep_proofs(self, pieces: Pieces, kind: int, proofs: Iterable[bytes | None]) -> None:
        """A proof is None if the engine writes no records."""
        if not self.coverer.record:
            return
        for k, proof in enumerate(proofs):
            packed = None
            if proof is not None:
                packed = pack_piece(pieces.scenario[k], pieces.number[k], kind, proof)
            self.proofs[pieces.owner[k]].append(packed)

    def _charge(self, pieces: Pieces, started: float) -> None:
        """Share the time since `started` among the queries of `pieces`."""
        self.replies.seconds += (perf_counter() - started) * self._count(pieces) / len(pieces)

    def _count(self, pieces: Pieces) -> Ints:
        """[queries]: how many of `pieces` each has."""
        return np.bincount(pieces.owner, minlength=len(self.replies))

    def _time_left(self) -> Floats:
        return (np.inf if self.seconds is None else self.seconds) - self.replies.seconds


# Puts one question to an engine: can noise of this level make this row's scores unsafe?


_ATTACKED_AT_ONCE = 1024
_QUICK_SCREENING, _SLOW_SCREENING = 0.003, 0.03  # seconds for a box, at most
_LEAST_SECONDS = 0.1  # for one query's share of a budget; little is settled in less
_HAS_POINT = np.isin(sorted(Answer), WITH_POINT)


@dataclass(frozen=True, eq=False)
class Prover:
    """`Engine`'s three methods, for `rows` of `region`.

    unsafe: one set for each row of the region.
    seed: row `k` is searched with the seed `seed + k`, whatever batch it is in.
    """

    engine: Engine
    region: Region
    unsafe: UnsafeSets
    seed: int = 0
    real: bool = False
    record: bool = False

    @property
    def screening_seconds(self) -> float:
        """Roughly the longest that `screen` takes over one query."""
        scorer, region = self.engine.scorer, self.region
        quick = scorer is not None and scorer.family in ("network", "forest")
        boxes = (
            1
            if region.plain
            else len(region.scenarios) + (_SCREENED_IN_VAIN if region.shared else 0)
        )
        return boxes * (_QUICK_SCREENING if quick else _SLOW_SCREENING)

    def attack(self, rows: Ints, below: Ints, starts: Floats, stop: Ints) -> tuple[Ints, Floats]:
        if self._coverer:
            levels, points = self._coverer.attack(rows, below, starts, stop)
        else:
            region, unsafe = self.region.take(rows), self.unsafe.take(rows)
            levels, points = self.engine.attack(region, unsafe, below, starts, stop)
        return levels, self._members(rows, np.minimum(levels, self.region.top), points)

    def attack_all(self, rows: Ints, below: Ints, starts: Floats) -> tuple[Ints, Floats]:
        """`attack` on all the engine's threads."""
        levels, points, jobs = np.array(below), np.array(starts), self.engine.jobs

        def attack(part: slice, stop: Ints) -> None:
            levels[part], points[part] = self.attack(rows[part], below[part], starts[part], stop)

        self.engine.warm_up()
        all_parts(attack, parts_of(len(rows), min(-(-len(rows) // jobs), _ATTACKED_AT_ONCE)), jobs)
        return levels, points

    def screen(self, rows: Ints, levels: Ints, stop: Ints) -> Replies:
        if self._coverer:
            return self._inside(rows, levels, self._coverer.screen(rows, levels, stop))
        queries = self._queries(rows, levels, np.full(len(rows), np.inf))
        return self._inside(rows, levels, _screened(self.engine, queries, stop))

    def decide(self, rows: Ints, levels: Ints, seconds: Floats, within: float = np.inf) -> Decided:
        """An engine keeps to each box's `seconds`. Covers may not, so they end `within` so many."""
        if self._coverer:
            decided = self._coverer.decide(rows, levels, seconds, within)
        else:
            decided = self.engine.decide(self._queries(rows, levels, seconds))
        with closing(decided):
            for positions, replies in decided:
                yield positions, self._inside(rows[positions], levels[positions], replies)

    def decide_within(self, rows: Ints, levels: Ints, seconds: Floats, budget: Budget) -> Decided:
        """One reply to each query. Those that outlast an equal share of `budget` share it again."""
        waiting, share = np.ones(len(rows), bool), 0.0
        with budget.spending():
            while len(asked := np.flatnonzero(waiting)) and budget.left:
                before = share
                share = max(budget.each(len(asked), self.engine.jobs), _LEAST_SECONDS)
                if share <= before:
                    break
                turn = self.decide(
                    rows[asked], levels[asked], np.minimum(seconds[asked], share), budget.left
                )
                with closing(turn):
                    for places, replies in turn:
                        own = asked[places]
                        final = (replies.answer != Answer.TIMEOUT) | (seconds[own] <= share)
                        waiting[own[final]] = False
                        yield own[final], replies.take(final)
                        if not budget.left:
                            break
        yield asked, Replies.open(len(asked), self.region.centre.shape[1])

    @cached_property
    def _coverer(self) -> Coverer | None:
        if self.region.plain:
            return None
        return Coverer(self.engine, self.region, self.unsafe, self.seed, self.real, self.record)

    def _queries(self, rows: Ints, levels: Ints, seconds: Floats) -> Queries:
        boxes, unsafe = self.region.boxes(rows, levels), self.unsafe.take(rows)
        return Queries(boxes, unsafe, seconds, self.seed + rows, self.real, self.record)

    def _inside(self, rows: Ints, levels: Ints, replies: Replies) -> Replies:
        if len(own := replies_with_points(replies)):
            replies.point[own] = self._members(rows[own], levels[own], replies.point[own])
        return replies

    def _members(self, rows: Ints, levels: Ints, points: Floats) -> Floats:
        """A cover's points are members already, unless they must be rounded as reports are."""
        if self._coverer and not self.region.reporting:
            return points
        return nearest_members(self.region, rows, levels, points)


def replies_with_points(replies: Replies) -> Ints:
    """The positions of the replies that come with a point."""
    return np.flatnonzero(_HAS_POINT[replies.answer])
