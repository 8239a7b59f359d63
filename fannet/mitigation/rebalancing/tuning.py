"""The fine-tuning itself: rounds of a search for counterexamples, then of training on them.

Each step trains on three kinds of input: rows as they are, which keeps the accuracy and the
probabilities; rows under random noise; and rows moved towards their counterexamples. A feedback
loop shifts the weight of the noisy ones to whichever side breaks most often.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.mitigation.folds import thinned
from fannet.mitigation.rebalancing.sides import Sides
from fannet.mitigation.rebalancing.survey import find_breaks
from fannet.mitigation.rebalancing.tunable import Tunable
from fannet.mitigation.training.fitting import Adam
from fannet.model.network.backward import backpropagate
from fannet.model.network.steps import Network
from fannet.study.study import Study

_BATCH = 256  # inputs of each kind in a step
_POOL = 1024  # rows searched for counterexamples in a round
_BANDS = 4  # ranges of levels, each with its own weights
_WARM_UP = 10
_STRIDE = 0.7  # of the box's radius, in following a counterexample as the weights change
_SMOOTHING = 0.3
_DOUBT = 0.45  # a row whose rival has this chance is about to be lost
_MOST_DEFENCE = 200.0
_USUAL_MARGINS = (2.0, 12.0)


class Plan(NamedTuple):
    """How to tune. docs/rebalance.md says how these values were chosen.

    decay: the L2 penalty. It also quiets idle neurons, which keeps the result quick to certify.
    clean, random, worst: the weights of the three kinds of input in the loss.
    allowance: the share of a class's rows that may be lost. `recall_gain` defends the others.
    widening: how far past the judged levels the random noise goes.
    gain, damping: a side's weight follows the sum of its past shortfalls, and its present one.
    """

    rounds: int = 8
    steps: int = 25
    rate: float = 0.02
    decay: float = 0.01
    clean: float = 3.0
    random: float = 3.0
    worst: float = 0.25
    allowance: float = 0.02
    recall_gain: float = 30.0
    widening: float = 1.8
    gain: float = 0.3
    damping: float = 5.0
    band_gain: float = 1.0
    most_weight: float = 3.0


class _Weights:
    """Each side's weight at each band of levels, steered by how often its inputs break.

    A weight below 0 holds a side back. That is allowed only while the side is more robust than it
    was in the user's model, whose broken shares are `limits`.
    """

    def __init__(self, sides: Sides, plan: Plan, limits: Floats) -> None:
        self._sides, self._plan, self._limits = sides, plan, limits
        self._broken = limits.copy()
        self._summed, self._by_band = np.ones(len(sides)), np.zeros((len(sides), _BANDS))

    def update(self, codes: Ints, bands: Ints, broken: Flags) -> tuple[Floats, Floats]:
        """Learn from a batch. Returns the weights [sides], and those by band [sides, bands]."""
        plan, shape = self._plan, self._by_band.shape
        counts = np.bincount(codes * _BANDS + bands, minlength=self._by_band.size).reshape(shape)
        sums = np.bincount(codes * _BANDS + bands, broken, counts.size).reshape(shape)
        seen = counts.sum(axis=1)
        shares = np.where(seen > 0, sums.sum(axis=1) / np.maximum(seen, 1), self._broken)
        self._broken += _SMOOTHING * (shares - self._broken)

        most = plan.most_weight
        least = np.where(self._broken < self._limits, -most, 0.0)
        self._summed = np.clip(self._summed + plan.gain * self._excess(shares), -most, most)
        within = self._excess(sums / np.maximum(counts, 1)) - self._excess(shares)[:, np.newaxis]
        self._by_band += plan.band_gain * within * (counts.min() > 0)
        np.clip(self._by_band, -most, most, out=self._by_band)
        weights = np.clip(self._summed + plan.damping * self._excess(self._broken), least, most)
        by_band = np.maximum(weights[:, np.newaxis] + self._by_band, least[:, np.newaxis])
        return weights, by_band

    def _excess(self, shares: Floats) -> Floats:
        """How far each side lies above the mean of those that it is compared with."""
        excess = np.zeros_like(shares)
        for own in self._sides.contests:
            excess[own] = shares[own] - shares[own].mean(axis=0)
        return excess


def checkpoints(
    tunable: Tunable, study: Study, sides: Sides, rows: Ints, plan: Plan
) -> Iterator[Floats]:
    """Tune on `rows`, and yield the weights after each round, averaged over its second half."""
    tuner = _Tuner(tunable, study, sides, rows, plan)
    for _ in range(plan.rounds):
        tuner.search()
        total = np.zeros(len(tunable.initial))
        for step in range(plan.steps):
            tuner.step()
            total += tuner.moves * (step >= plan.steps // 2)
        yield tunable.initial + tuner.sizes * total / (plan.steps - plan.steps // 2)


class _Tuner:
    """The weights are `initial + sizes * moves`, so that one rate suits all of them."""

    def __init__(
        self, tunable: Tunable, study: Study, sides: Sides, rows: Ints, plan: Plan
    ) -> None:
        self.tunable, self.study, self.sides, self.rows, self.plan = (
            tunable,
            study,
            sides,
            rows,
            plan,
        )
        self.random = np.random.default_rng(study.options.seed)
        self._draw_pool()
        points = study.region.centre[self.pool]
        self.sizes, self.moves = tunable.step_sizes(points), np.zeros(len(tunable.initial))
        self.adam = Adam([self.moves], plan.rate)
        # The losses expect logits. Far larger or smaller scores are brought to that scale.
        margins, _ = _margins(study.model.scorer.evaluate(points), study.labels[self.pool])
        usual = float(np.median(np.abs(margins))) or 1.0
        self.temperature = usual / float(np.clip(usual, *_USUAL_MARGINS))
        self.weights: _Weights | None = None
        self.defence = np.zeros(len(study.model.classes))

    @property
    def values(self) -> Floats:
        return self.tunable.initial + self.sizes * self.moves

    def search(self) -> None:
        """Aim each row of a fresh pool at its counterexample, if the engine finds one."""
        study, region = self.study, self.study.region
        if self.adam.steps and len(self.rows) > _POOL:
            self._draw_pool()
        network = self.tunable.network(self.values)
        levels, points = find_breaks(network, study, self.pool)
        own = np.flatnonzero((levels >= 0) & (levels < region.top))
        rows, rivals = (
            self.pool[own],
            _margins(network.evaluate(points), study.labels[self.pool])[1],
        )
        reach = region.stride(rows) * (levels[own, np.newaxis] + 1)
        self.aims[own] = (points[own] - region.centre[rows]) / np.where(reach > 0, reach, np.inf)
        self.rivals[own] = rivals[own]
        if self.weights is None:
            limits = 1 - self.sides.curves(self.pool, levels).mean(axis=1)
            self.weights = _Weights(self.sides, self.plan, limits)

    def step(self) -> None:
        study, plan, random, judged = self.study, self.plan, self.random, self.sides.judged
        clean = self.rows
        if len(clean) > _BATCH:
            clean = random.choice(clean, _BATCH, replace=False)
        drawn = np.searchsorted(self.chances, random.random(_BATCH) * self.chances[-1])
        noisy, heights = self.pool[drawn], random.random((2, _BATCH, 1))
        levels = judged.start - 0.5 + heights * len(judged)
        scatter = plan.widening * random.uniform(-1, 1, (_BATCH, study.region.centre.shape[1]))
        points = [
            study.region.centre[clean],
            study.region.points(noisy, levels[0] * scatter),
            study.region.points(noisy, levels[1] * self.aims[drawn]),
        ]
        network = self.tunable.differentiable(self.values)
        trace, labels = network.trace(np.vstack(points)), study.labels[np.r_[clean, noisy, noisy]]
        margins, rivals = _margins(trace[-1], labels)
        slopes = self._slopes(margins, clean, noisy, (heights[1, :, 0] * _BANDS).astype(np.int64))
        gradient = self.tunable.gradient(
            network, trace, _against(trace[-1], labels, rivals, slopes)
        )
        self._follow(network, [value[-_BATCH:] for value in trace], drawn, rivals[-_BATCH:])

        done = self.adam.steps / (plan.rounds * plan.steps)
        warmth = min(1.0, (self.adam.steps + 1) / _WARM_UP)
        self.adam.rate = plan.rate * warmth * (1 + math.cos(math.pi * done)) / 2
        scaled = self.tunable.is_weight * self.values / np.where(self.sizes > 0, self.sizes, np.inf)
        self.adam.step([gradient * self.sizes / self.temperature + plan.decay * scaled])

    def _slopes(self, margins: Floats, clean: Ints, noisy: Ints, bands: Ints) -> Floats:
        """The loss's slope in each input's margin.

        That of a noisy input fades once it lies far on the wrong side: no model can save every
        such input, and trying to would cost accuracy.
        """
        plan, codes, ends = self.plan, self.sides.codes[noisy], [len(clean), len(clean) + _BATCH]
        wrong, scattered, aimed = np.split(
            0.5 - 0.5 * np.tanh(margins / self.temperature / 2), ends
        )
        assert self.weights is not None
        weights, by_band = self.weights.update(codes, bands, aimed >= 0.5)
        slopes = [
            plan.clean * wrong * (1 + self._defence(clean, wrong > _DOUBT)) / len(clean),
            plan.random * 2 * scattered * np.sqrt(1 - scattered) * weights.clip(0)[codes] / _BATCH,
            plan.worst * 4 * aimed * (1 - aimed) * by_band[codes, bands] / _BATCH,
        ]
        return np.concatenate(slopes)

    def _defence(self, rows: Ints, doubtful: Flags) -> Floats:
        """More weight for rows that are being lost. It grows while their class's recall is low."""
        labels, was_right, count = (
            self.study.labels[rows],
            self.study.correct[rows],
            len(self.defence),
        )
        sizes = np.maximum(np.bincount(labels, minlength=count), 1)
        fall = np.bincount(labels, was_right - 1.0 + doubtful, count) / sizes
        self.defence += self.plan.recall_gain * (fall - self.plan.allowance / 2)
        np.clip(self.defence, 0, _MOST_DEFENCE, out=self.defence)
        return self.defence[labels] * (was_right & doubtful)

    def _follow(self, network: Network, trace: list[Floats], drawn: Ints, nearest: Ints) -> None:
        """Move the aims by one gradient step, so that they stay the worst between searches.

        Unlike `gradient_signs`, it keeps to the rival class that the last search found.
        """
        labels = self.study.labels[self.pool[drawn]]
        rivals = np.where(self.rivals[drawn] < 0, nearest, self.rivals[drawn])
        by_score = _against(trace[-1], labels, rivals, np.ones(len(drawn)))
        by_point = backpropagate(network.steps, trace, by_score)[0]
        self.aims[drawn] = np.clip(self.aims[drawn] + _STRIDE * np.sign(by_point), -1, 1)

    def _draw_pool(self) -> None:
        """Rows to train on, each side equally often, and the noise that each is aimed at."""
        seed = int(self.random.integers(2**32))
        self.pool = self.rows[thinned(self.sides.codes[self.rows], _POOL, seed)]
        codes = self.sides.codes[self.pool]
        self.chances = np.cumsum(1 / np.maximum(np.bincount(codes)[codes], 10))
        self.aims = np.zeros((len(self.pool), self.study.region.centre.shape[1]))
        self.rivals = np.full(len(self.pool), -1)


def _margins(scores: Floats, labels: Ints) -> tuple[Floats, Ints]:
    """Each true class's lead over its best rival, and that rival."""
    rows, others = np.arange(len(labels)), scores.copy()
    others[rows, labels] = -np.inf
    rivals = others.argmax(axis=1)
    return scores[rows, labels] - others[rows, rivals], rivals


def _against(scores: Floats, labels: Ints, rivals: Ints, slopes: Floats) -> Floats:
    """The gradient on the scores of `slopes` times each rival's lead."""
    rows, gradient = np.arange(len(labels)), np.zeros_like(scores)
    gradient[rows, labels], gradient[rows, rivals] = -slopes, slopes
    return gradient
