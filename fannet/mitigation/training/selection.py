"""Choosing features by minimum redundancy and maximum relevance (Peng, Long and Ding, 2005)."""

import numpy as np
from scipy.special import entr

from fannet.arrays import Floats, Ints

_STATES = 3


def mrmr(cells: Floats, labels: Ints, count: int) -> list[int]:
    """Up to `count` columns of `cells`, best first. A constant column is never chosen.

    Each has the most mutual information with `labels`, less its mean with those chosen before.
    A column has three states: within half a standard deviation of its mean, below, or above.
    """
    centred, margin = cells - cells.mean(axis=0), cells.std(axis=0) / 2
    states = (centred > -margin).astype(np.int8) + (centred > margin)
    relevance, redundancy = _information(states, labels), np.zeros(cells.shape[1])
    free, chosen = np.ptp(cells, axis=0) > 0, list[int]()
    while len(chosen) < count and free.any():
        merit = relevance - redundancy / max(len(chosen), 1)
        chosen.append(best := int(np.where(free, merit.round(12), -np.inf).argmax()))
        free[best] = False
        redundancy += _information(states, states[:, best])
    return chosen


def _information(states: Ints, target: Ints) -> Floats:
    """The mutual information of each column of `states` with `target`.

    It is scikit-learn's `mutual_info_score` for all columns at once. A call for each column
    would take seconds for every feature chosen from a table of genes.
    """
    parts = (states[target == value] for value in np.unique(target))
    joint = np.array([[(part == s).sum(axis=0) for s in range(_STATES)] for part in parts])
    joint = joint / len(target)
    apart = entr(joint.sum(axis=0)).sum(axis=0) + entr(joint.sum(axis=1)).sum(axis=0)
    return apart - entr(joint).sum(axis=(0, 1))
