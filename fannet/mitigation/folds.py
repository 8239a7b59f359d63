"""Dealing rows into folds for cross-validation."""

import warnings

import numpy as np

from fannet.arrays import Ints


def deal_folds(strata: Ints, patients: Ints, count: int, seed: int) -> Ints:
    """Each row's fold. Every stratum is spread evenly, and a patient's rows stay together.

    A table too small to fill `count` folds leaves the last ones empty.
    """
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    folds, people = np.zeros(len(strata), np.int64), len(np.unique(patients))
    count = min(count, people, int(np.bincount(strata).max()))
    if count < 2:
        return folds
    # The grouped splitter loops in Python over every patient, so it is used only where needed.
    splitter = StratifiedKFold if people == len(patients) else StratifiedGroupKFold
    with warnings.catch_warnings(action="ignore"):  # about strata with fewer rows than folds
        splits = splitter(count, shuffle=True, random_state=seed).split(strata, strata, patients)
        for fold, (_, rows) in enumerate(splits):
            folds[rows] = fold
    return folds


def thinned(strata: Ints, most: int, seed: int) -> Ints:
    """At most `most` rows, in order. The largest strata give up rows first."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:most]])
