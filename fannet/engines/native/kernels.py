"""The engine for a sum of kernels. What its bounds cannot take, it leaves `UNKNOWN`."""

from functools import cache, partial

import numpy as np

from fannet.arrays import Ints, floats
from fannet.engines.driver import CompiledEngine, Expired
from fannet.engines.native.trusted.kernel_search import Outcomes, Path, advance
from fannet.engines.native.trusted.parabolas import Terms
from fannet.engines.protocol import Answer, Decided, Queries, Replies
from fannet.model.forest.forest import Forest
from fannet.model.scorer import Scorer
from fannet.proofs import record
from fannet.proofs.kernels.form import KernelSum
from fannet.proofs.kernels.margins import MarginMaker, Margins
from fannet.threads import parts_of

_WORK_A_TURN = 10_000_000  # products of two numbers: about two milliseconds
_WORK_OF_A_TERM = 200  # besides its part in the quadratic
_SLOPES_AT_ONCE = 2**20  # [queries, terms, inputs]


class KernelEngine(CompiledEngine[Path]):
    def __init__(self, scorer: Scorer, form: KernelSum, *, jobs: int = 1) -> None:
        self._terms, self._votes = Terms.of(form), isinstance(form.head, Forest)
        super().__init__(scorer, advance, partial(Path.blank, self._terms), jobs)
        self._maker = cache(partial(MarginMaker, form))
        terms, inputs = form.maps.on_inputs.shape
        self._turn = max(2, _WORK_A_TURN // (terms * (inputs**2 // 2 + _WORK_OF_A_TERM)))
        self._at_once = max(1, _SLOPES_AT_ONCE // (terms * inputs))

    def _screen(self, space: Path, queries: Queries, stop: Ints) -> Replies:
        replies = Replies.open(*queries.boxes.centre.shape)
        for part in parts_of(len(queries), self._at_once):
            if not stop[0]:
                own = self._search(space, queries.take(part), self._turn, lambda: bool(stop[0]))
                replies.put(part, own)
        return replies

    def decide(self, queries: Queries) -> Decided:
        replies = Replies.open(*queries.boxes.centre.shape)

        def search(space: Path, position: int, expired: Expired) -> None:
            one = slice(position, position + 1)
            replies.put(one, self._search(space, queries.take(one), 2**62, expired))

        return self._side_by_side(queries, replies, search)

    def _search(self, path: Path, queries: Queries, most_nodes: int, expired: Expired) -> Replies:
        made = self._maker(not queries.real).margins(queries.boxes, queries.unsafe)
        margins = Margins(made.owner, *map(floats, made[1:]))
        count, pieces, state = len(margins.owner), [], path.state
        answers, entries = np.full(count, Answer.TIMEOUT, np.int64), np.zeros(count, np.int64)
        outcomes = Outcomes(answers, np.zeros((count, self.scorer.inputs)), entries)
        state["margin"] = state["nodes"] = 0
        while True:
            state["written"] = 0
            advance(self._terms, margins, path, outcomes, most_nodes, self._turn)
            if queries.record:
                written = state["written"]
                pieces.append(record.pack(path.codes[:written], path.numbers[:written]))
            if state["margin"] == count or expired():
                break

        replies = self._replies(queries, margins.owner, outcomes)
        if queries.record:
            lengths = np.bincount(margins.owner, entries, len(queries)).astype(np.int64)
            replies.take_proofs(b"".join(pieces), lengths)
        return replies

    def _replies(self, queries: Queries, owner: Ints, outcomes: Outcomes) -> Replies:
        """A query takes the answer of its worst margin."""
        replies = Replies.open(*queries.boxes.centre.shape, answer=Answer.UNKNOWN)
        for answer in (Answer.PROVEN, Answer.CLOSE, Answer.TIMEOUT, Answer.UNKNOWN, Answer.WITNESS):
            chosen = outcomes.answer == answer
            replies.answer[owner[chosen]], replies.point[owner[chosen]] = (
                answer,
                outcomes.point[chosen],
            )
        found = np.flatnonzero(np.isin(replies.answer, (Answer.WITNESS, Answer.CLOSE)))
        if not len(found):
            return replies

        # The point may lie between a grid's steps, or lose one vote and then tie or still win.
        boxes = queries.boxes.take(found)
        inside = np.clip(replies.point[found], boxes.lower, boxes.upper)
        replies.point[found] = points = boxes.nearest(inside)
        margin = queries.unsafe.take(found).margins(self.scorer.evaluate(points))
        clear = replies.answer[found] == Answer.WITNESS
        close = np.where(clear & self._votes, margin == 0, (points == inside).all(axis=1))
        replies.answer[found] = np.select(
            [clear & (margin < 0), close], [Answer.WITNESS, Answer.CLOSE], Answer.UNKNOWN
        )
        return replies
