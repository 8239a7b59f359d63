"""Halves the inputs of a box until Taylor bounds close every part of it."""

from time import perf_counter

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.native.trusted.taylor import Margin
from fannet.engines.protocol import Answer, Query, Reply
from fannet.proofs import record

_ENTRIES_AT_ONCE = 2**18  # of the slopes [boxes, terms, inputs], so that they stay in the cache
_MOST_NODES = 2**20
_FINEST = 1e-9  # of the box's width


@np.errstate(all="ignore")
def search(margin: Margin, query: Query, stop: Ints) -> Reply:
    """Decide a query of one constraint, over all real points of its box.

    The answer is `UNKNOWN` if these bounds do not serve, as when the model could overflow.
    """
    deadline, box = perf_counter() + query.seconds, query.box
    (row,), (limit,) = query.unsafe.matrix, query.unsafe.limit
    at_once = max(8, _ENTRIES_AT_ONCE // margin.form.on_inputs.size)

    def allowance(lower: Floats, upper: Floats) -> Floats:
        return margin.allowance(row, lower, upper, query.real)

    coarse = allowance(box.lower[None], box.upper[None])[0]
    if not np.isfinite(coarse):
        return Reply(Answer.UNKNOWN)
    lowers, uppers, nodes = box.lower[None], box.upper[None], np.zeros(1, np.int64)
    splits: dict[int, tuple[int, float, int]] = {}
    best, lowest, enough = box.centre, np.inf, None
    while len(nodes):
        if stop[0] or perf_counter() > deadline or len(splits) > _MOST_NODES:
            return Reply(Answer.TIMEOUT)
        lower, upper, own = lowers[-at_once:], uppers[-at_once:], nodes[-at_once:]
        found = margin.bound(row, limit, lower, upper)
        if np.isnan(found.least).any():
            return Reply(Answer.UNKNOWN)

        values = margin.outputs(found.corner) @ row - limit
        if values.min() < min(lowest, coarse):
            best, lowest = found.corner[values.argmin()], values.min()
            at_best = allowance(best[None], best[None])[0]
            if lowest < -at_best:
                return Reply(Answer.WITNESS, best)
            if lowest < 1.05 * at_best:  # There is no proof. Only a clearly lower point matters.
                enough = min(lowest, 0.0) - at_best / 2

        closed = found.least > (coarse if enough is None else enough)
        if enough is None and (near := ~closed & (found.least > 0)).any():
            closed[near] = found.least[near] > allowance(lower[near], upper[near])
        lower, upper, own, axis = (each[~closed] for each in (lower, upper, own, found.widest))
        at = np.arange(len(own)), axis
        if not (upper[at] - lower[at] > _FINEST * (box.upper - box.lower)[axis]).all():
            return Reply(Answer.UNKNOWN)
        cuts, below, above = lower[at] / 2 + upper[at] / 2, upper.copy(), lower.copy()
        below[at] = above[at] = cuts
        firsts = 1 + 2 * (len(splits) + np.arange(len(own)))
        made = zip(axis.tolist(), cuts.tolist(), firsts.tolist(), strict=True)
        splits.update(zip(own.tolist(), made, strict=True))
        lowers = np.vstack([lowers[:-at_once], lower, above])
        uppers = np.vstack([uppers[:-at_once], below, upper])
        nodes = np.concatenate([nodes[:-at_once], firsts, firsts + 1])
    if enough is not None:
        return Reply(Answer.CLOSE, best)
    return Reply(Answer.PROVEN, proof=_written(splits) if query.record else None)


def _written(splits: dict[int, tuple[int, float, int]]) -> bytes:
    """The record of a tree. `splits` has each inner node's input, its cut and its first child."""
    codes, numbers, pending = [], [], [0]
    while pending:
        if (node := pending.pop()) in splits:
            axis, cut, child = splits[node]
            pending += [child + 1, child]
            codes.append(axis * record.OPERATIONS + record.BELOW)
            numbers.append(cut)
        else:
            codes.append(record.CLOSE_BY_TAYLOR)
            numbers.append(0.0)
    return record.pack(np.array(codes), np.array(numbers))
