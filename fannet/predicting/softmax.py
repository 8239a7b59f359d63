"""Linear constraints that cover "a softmax probability passes t", for three or more classes.

With `d[j]` the lead of rival `j` over the class, its probability is `1 / (1 + sum(exp(d)))`. So
the question is whether `sum(exp(d))`, which is convex, passes `total = 1 / t - 1`. Each cover holds
every score that does, and is exact at the leads that have been seen. A witness that falls in the
cover's slack is seen next time, and so the cover closes in.
"""

from itertools import product

import numpy as np

from fannet.arrays import Floats
from fannet.engines.protocol import Unsafe

_MOST_CLAUSES = 400
_NEGLIGIBLE = 1e-4  # the share of `total` that all the hopeless rivals together are granted


def softmax_passing(target: int, sign: float, risk: float, seen: Floats, offset: Floats) -> Unsafe:
    """The cover for class `target`. `seen` [points, classes] holds scores, the latest last."""
    to_leads = -Unsafe.outscored(target, len(offset)).matrix
    leads, total = (seen - offset) @ to_leads.T, 1 / risk - 1
    on_leads = _under(leads, total) if sign > 0 else _over(leads, total)
    matrix = on_leads.matrix @ to_leads
    return Unsafe(matrix, on_leads.limit + matrix @ offset, on_leads.starts)


def _under(leads: Floats, total: float) -> Unsafe:
    """One clause of tangents: `log(sum(exp(d))) >= q @ d + entropy(q)` for any distribution `q`."""
    shares = np.exp(leads - leads.max(axis=1, keepdims=True))
    shares = np.vstack([np.eye(leads.shape[1]), shares / shares.sum(axis=1, keepdims=True)])
    entropy = -(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=1)
    return Unsafe(shares, np.log(total) - entropy, np.array([0, len(shares)]))


def _over(leads: Floats, total: float) -> Unsafe:
    """Up to a cap, each `exp(d[j])` lies under the highest of some chords.

    So either a lead passes its cap, or some choice of one chord for each rival reaches `total`.
    """
    rivals, top = leads.shape[1], np.log(total)
    hopeless = top + np.log(_NEGLIGIBLE / rivals)
    for first in range(len(leads)):  # forget the oldest points until the clauses are few enough
        knots = [_knots(column, hopeless, top) for column in leads[first:].T]
        if np.prod([float(len(own)) for own in knots]) <= _MOST_CLAUSES:
            break
    else:
        knots = [np.array([max(lead, hopeless) + _NEGLIGIBLE]) for lead in leads[-1]]
    matrix, limit = list(-np.eye(rivals)), [-own[-1] for own in knots]
    for chosen in product(*map(_chords, knots)):
        slopes, constants, highest = np.array(chosen).T
        if highest.sum() >= total:  # the others are implied by these
            matrix.append(-slopes / total)
            limit.append(constants.sum() / total - 1)
    return Unsafe(np.array(matrix), np.array(limit), np.arange(len(limit) + 1))


def _knots(leads: Floats, hopeless: float, top: float) -> Floats:
    """Where a rival's chords meet `exp`, in rising order. The last is its cap."""
    if leads.max() < hopeless - 1:
        return np.array([hopeless])
    return np.unique(np.clip(np.append(leads, top), hopeless - 1, top).round(9))


def _chords(knots: Floats) -> list[tuple[float, float, float]]:
    """The slope, constant and highest value of each piece. Before the first knot it is level."""
    values = np.exp(knots)
    slopes = np.append(0.0, values[:-1] * np.expm1(np.diff(knots)) / np.diff(knots))
    return list(zip(slopes, values - slopes * knots, values, strict=True))
