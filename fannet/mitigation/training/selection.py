"""Choosing features by minimum redundancy and maximum relevance (Peng, Long and Ding, 2005)."""

import numpy as np
from sklearn.metrics import mutual_info_score

from fannet.arrays import Floats, Ints


def mrmr(cells: Floats, labels: Ints, count: int) -> list[int]:
    """Up to `count` columns of `cells`, best first. A constant column is never chosen.

    Each has the most mutual information with `labels`, less its mean with those chosen before.
    A column has three states: within half a standard deviation of its mean, below, or above.
    """
    centred, margin = cells - cells.mean(axis=0), cells.std(axis=0) / 2
    states = (centred > -margin).astype(np.int8) + (centred > margin)
    relevance = _relevance(states, labels)
    redundancy, compared = np.zeros(len(relevance)), np.zeros(len(relevance), np.int64)
    free, chosen = np.ptp(cells, axis=0) > 0, list[int]()
    while len(chosen) < count and free.any():
        # Redundancy only grows, so only a column that leads needs its own brought up to date.
        merit = relevance - redundancy / max(len(chosen), 1)
        best = int(np.where(free, merit.round(12), -np.inf).argmax())
        if compared[best] < len(chosen):
            other = chosen[compared[best]]
            redundancy[best] += mutual_info_score(states[:, best], states[:, other])
            compared[best] += 1
        else:
            chosen.append(best)
            free[best] = False
    return chosen


def _relevance(states: Ints, labels: Ints) -> Floats:
    """Each column's mutual information with `labels`. Thousands of genes share few tables."""
    parts = [states[labels == label] for label in np.unique(labels)]
    counts = np.array([[(part == state).sum(axis=0) for part in parts] for state in range(3)])
    tables, owners = np.unique(counts.T, axis=0, return_inverse=True)
    return np.array([mutual_info_score(None, None, contingency=table) for table in tables])[owners]
