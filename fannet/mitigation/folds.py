"""Dealing rows into folds for cross-validation."""

import numpy as np

from fannet.arrays import Ints


def deal_folds(strata: Ints, patients: Ints, count: int, seed: int) -> Ints:
    """Each row's fold. Every stratum is spread evenly, and a patient's rows stay together.

    scikit-learn's `StratifiedGroupKFold` does the like, but loops in Python over every patient
    and fold, which is too slow for a large table.
    """
    _, firsts, owners = np.unique(patients, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), strata[firsts]))
    folds = np.empty(len(firsts), np.int64)
    folds[order] = np.arange(len(firsts)) % count
    return folds[owners]


def thinned(strata: Ints, most: int, seed: int) -> Ints:
    """At most `most` rows, in order. The largest strata give up rows first."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:most]])
