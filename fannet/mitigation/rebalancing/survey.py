"""A quick look at a network that is being tuned: where its rows break. It proves nothing."""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.certifying.prover import Prover
from fannet.engines.protocol import UnsafeSets
from fannet.engines.registry import DEFAULT_ENGINE, open_engine
from fannet.model.network.steps import Network
from fannet.study.study import Study

_DRAWS = 64


class Breaks(NamedTuple):
    """What the native engine's search for counterexamples finds, for each of some rows.

    levels: the highest level with no counterexample; -1 if the row is misclassified.
    points [rows, inputs]: the counterexample one level higher, where there is one.
    """

    levels: Ints
    points: Floats


def find_breaks(network: Network, study: Study, rows: Ints) -> Breaks:
    region, labels = study.region, study.labels[rows]
    points, levels = region.centre[rows], np.full(len(rows), -1)
    right = network.evaluate(points).argmax(axis=1) == labels
    ceilings, starts = np.full(right.sum(), region.top + 1), _far_corners(study, rows[right])
    engine = open_engine(DEFAULT_ENGINE, network, jobs=study.options.jobs)
    prover = Prover(engine, region, UnsafeSets.outscored(study.labels, network.outputs))
    broken, found = prover.attack_all(rows[right], ceilings, starts)
    levels[right], points[right] = broken - 1, found
    return Breaks(levels, points)


def _far_corners(study: Study, rows: Ints) -> Floats:
    """Each row's corner towards the other classes: a start for where the network is flat."""
    region, labels = study.region, study.labels
    means = np.array([region.centre[labels == k].mean(axis=0) for k in range(labels.max() + 1)])
    return region.points(rows, region.top * np.sign(means.mean(axis=0) - means)[labels[rows]])


def flip_shares(network: Network, study: Study, rows: Ints, judged: range) -> Floats:
    """The share of random noise that misclassifies each row. Every call draws the same noise."""
    random, flips = np.random.default_rng(study.options.seed), np.zeros(len(rows))
    for level in np.linspace(judged.start, judged.stop - 1, _DRAWS):
        noise = random.uniform(-level, level, (len(rows), network.inputs))
        flips += (
            network.evaluate(study.region.points(rows, noise)).argmax(axis=1) != study.labels[rows]
        )
    return flips / _DRAWS
