"""Sensitivity, specificity, PPV, NPV and AUC: without noise, by chance and in the worst case.

Each row's noise is its own. So one choice of noise makes every row wrong that can be, and all four
figures of a class are at their worst together: the fewest true calls and the most false ones.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.auditing.gaps import ALPHA, Span, quantile, wilson
from fannet.auditing.grouping import Grouping
from fannet.certifying.prover import Prover, replies_with_points
from fannet.certifying.result import ToleranceResult
from fannet.certifying.searcher import Searcher
from fannet.engines.protocol import Answer, Replies, Unsafe, UnsafeSets
from fannet.model.decision import compares_logits, squash
from fannet.regions.draws import Deviates, noisy_copies
from fannet.study.study import Study
from fannet.threads import all_parts, for_rows, row_parts

# How well a model ranks and estimates risks without noise: AUC, Brier score and calibration.


class Performance(NamedTuple):
    """A figure is None where the rows or the model cannot give it.

    auc: for more than two classes, the mean of each class against the rest.
    brier: the mean squared error of the probabilities, summed over classes, and halved for two.
    mean_risk, observed: for two classes, the second one's mean probability and its true share.
    """

    auc: float | None
    brier: float | None
    mean_risk: float | None
    observed: float | None


class ClassScores(NamedTuple):
    """Each row's true class, and its `scores` [rows, classes], which may be `probabilities`."""

    labels: Ints
    scores: Floats
    probabilities: bool

    @classmethod
    def of(cls, study: Study) -> "ClassScores":
        model, points = study.model, study.inputs.points
        if (shares := model.probabilities(points)) is not None:
            return cls(study.labels, shares, True)
        evaluate = model.scorer.evaluate
        parts = for_rows(lambda part: evaluate(points[part]), len(points), model.row_width, 1)
        scores = np.concatenate(parts)
        if model.bands:  # A band is the likelier, the nearer the score comes to it.
            return cls(study.labels, scores - scores.max(axis=1, keepdims=True), False)
        if compares_logits(model.rule):
            return cls(study.labels, squash("softmax", scores - model.scorer.decision_offset), True)
        return cls(study.labels, scores - scores.mean(axis=1, keepdims=True), False)

    def performance(self, rows: Flags | slice = slice(None)) -> Performance:
        labels, scores = self.labels[rows], self.scores[rows]
        if not len(labels):
            return Performance(None, None, None, None)
        count = scores.shape[1]
        areas = [auc(labels == k, scores[:, k]) for k in ([1] if count == 2 else range(count))]
        known = [area for area in areas if area is not None]
        area = float(np.mean(known)) if known else None
        if not self.probabilities:
            return Performance(area, None, None, None)
        brier = float(np.square(scores - np.eye(count)[labels]).sum(axis=1).mean())
        if count > 2:
            return Performance(area, brier, None, None)
        return Performance(area, brier / 2, float(scores[:, 1].mean()), float(labels.mean()))


def auc(positive: Flags, scores: Floats) -> float | None:
    """The chance that a positive row outscores a negative one, with a tie counted as half."""
    if positive.all() or not positive.any():
        return None
    others = np.sort(scores[~positive])
    beaten = (np.searchsorted(others, scores[positive], side) for side in ("left", "right"))
    return float(np.mean(list(beaten)) / len(others))


# Which classes each row can get at one level of noise: by chance, and in the worst case.
#
# With two classes, a row that breaks gets the other one. With more, the tolerance search does not
# say which, so each rival class is asked about apart. Specificity, PPV and NPV need that.


MOST_DRAWS, _FEWEST_DRAWS = 200, 4
_DRAWS_IN_ALL = 2**16


class WrongClasses(NamedTuple):
    """[rows, classes]: the wrong classes that noise is `known` to give a row, and that it `may`.

    A row's own wrong answer is one of them, and so is a class that can tie for first place.
    """

    known: Flags
    may: Flags


def draws_for(rows: int) -> int:
    """How many random copies each of so many rows gets."""
    return int(np.clip(_DRAWS_IN_ALL // max(rows, 1), _FEWEST_DRAWS, MOST_DRAWS))


def random_answers(certified: ToleranceResult, level: int) -> tuple[Floats, int]:
    """[rows, classes]: how often random noise, with no event, gives each class; and the draws."""
    study = certified.study
    random, count = np.random.default_rng(study.options.seed), len(study.model.classes)
    shares = np.eye(count)[study.predicted]
    # A normal error goes beyond any proof.
    unproven = np.flatnonzero((certified.figures.proven < level) | study.region.unbounded)
    draws = draws_for(len(unproven))
    if not len(unproven):
        return shares, draws
    for part in row_parts(len(unproven), draws * study.model.row_width):
        rows = unproven[part]
        deviates = Deviates.of(study.region, len(rows), draws, random)
        points = noisy_copies(study.region, rows, np.full(len(rows), level), deviates)
        given = study.model.predict(np.concatenate(points)).reshape(-1, draws, 1)
        shares[rows] = (given == np.arange(count)).mean(axis=1)
    return shares, draws


def _drawn_inside(study: Study, drawn: Floats) -> Flags:
    """[rows, classes]: those that a draw shows to be within a row's region."""
    return (drawn > 0) & (not study.region.unbounded)


def wrong_classes(
    certified: ToleranceResult, level: int, drawn: Floats, searcher: Searcher
) -> WrongClasses:
    """The wrong classes within reach at `level`. `drawn` is from `random_answers`."""
    study, figures, outcomes = certified.study, certified.figures, certified.outcomes
    classes = np.arange(len(study.model.classes))
    wrong = study.labels[:, np.newaxis] != classes
    may = wrong & (figures.proven < level)[:, np.newaxis]
    if len(classes) == 2:
        return WrongClasses(wrong & (figures.possible < level)[:, np.newaxis], may)
    known = wrong & (_drawn_inside(study, drawn) | (study.predicted[:, np.newaxis] == classes))
    broken = np.flatnonzero((outcomes.broken > 0) & (outcomes.broken <= level))
    known[broken, outcomes.predicted[broken]] = True
    found = WrongClasses(known, may)
    if (study.labelled or study.model.bands) and not searcher.budget.interrupted:
        with searcher.budget.until_interrupt():
            _settle(study, level, found, searcher)
    return found


class Moves(NamedTuple):
    """Rows by the band of their recorded values. Axes of length 2 are known, and at most.

    rows [bands]. leaving [2, bands]: those that can get another band. counts [2, from, to].
    """

    rows: Ints
    leaving: Ints
    counts: Ints


def band_moves(
    certified: ToleranceResult, level: int, drawn: Floats, wrong: WrongClasses, searcher: Searcher
) -> Moves:
    study = certified.study
    recorded = np.eye(len(study.model.classes), dtype=bool)[study.predicted]
    # What is known of a misclassified row is about its true band, so it is asked about afresh.
    known, may = (np.where(study.correct[:, None], own, ~recorded) for own in wrong)
    known[~study.correct] &= _drawn_inside(study, drawn)[~study.correct]
    if not study.correct.all():
        with searcher.budget.until_interrupt():
            _settle(study, level, WrongClasses(known, may), searcher)
    reached = np.array([known, may | known])
    leaving = reached.max(axis=2)
    leaving[0] |= study.correct & (certified.figures.possible < level)
    members = recorded.astype(np.int64)
    return Moves(members.sum(axis=0), leaving @ members, members.T @ reached)


def _wins(target: int, classes: int) -> Unsafe:
    """`target` scores at least as high as every other class."""
    matrix, limit, _ = Unsafe.outscored(target, classes)
    return Unsafe(-matrix, limit, np.array([0, classes - 1]))


def _settle(study: Study, level: int, found: WrongClasses, searcher: Searcher) -> None:
    """Ask the engine about each class that a row may get, and is not known to."""
    options, count = study.options, len(study.model.classes)
    wins = UnsafeSets.of([_wins(k, count) for k in range(count)])
    pairs = np.argwhere(found.may & ~found.known)
    if not len(pairs):
        return
    for batch in row_parts(len(pairs), study.model.row_width):
        rows, targets = pairs[batch].T
        own = searcher.sharing(len(rows) / (len(pairs) - batch.start))
        prover = Prover(
            searcher.engine.within(own.budget.left),
            study.region.take(rows),
            wins.take(targets),
            options.seed,
            options.traits.real_only,
        )
        _ask(study, level, found, prover, rows, targets, own)


def _ask(
    study: Study,
    level: int,
    found: WrongClasses,
    prover: Prover,
    rows: Ints,
    targets: Ints,
    searcher: Searcher,
) -> None:
    """Query `k` of `prover` is whether row `rows[k]` can get the class `targets[k]`."""
    jobs, budget = prover.engine.jobs, searcher.budget
    queries, levels = np.arange(len(rows)), np.full(len(rows), level)

    def replay(asked: Ints, points: Floats) -> None:
        confirmed = asked[study.model.predict(points) == targets[asked]]
        found.known[rows[confirmed], targets[confirmed]] = True

    def absorb(asked: Ints, replies: Replies) -> None:
        proven, tied = (asked[replies.answer == answer] for answer in (Answer.PROVEN, Answer.TIE))
        found.may[rows[proven], targets[proven]] = False
        found.known[rows[tied], targets[tied]] = True
        own = replies_with_points(replies)
        replay(asked[own], replies.point[own])

    def screen(part: slice, stop: Ints) -> tuple[Ints, Replies]:
        return queries[part], prover.screen(queries[part], levels[part], stop)

    if not study.options.traits.proves:
        with budget.spending():
            lowest, points = prover.attack_all(queries, levels + 1, prover.region.centre)
        replay(queries[lowest <= level], points[lowest <= level])
        return
    prover.engine.warm_up()
    screened = all_parts(screen, row_parts(len(rows), study.model.row_width, jobs), jobs)
    for asked, replies in screened:
        absorb(asked, replies)
    hard = np.concatenate([asked[replies.answer == Answer.TIMEOUT] for asked, replies in screened])
    seconds = min(study.options.timeout, budget.each(len(hard), jobs))
    if len(hard) and seconds > 0:
        decided = prover.decide(hard, levels[hard], np.full(len(hard), seconds))
        with budget.spending(), closing(decided):
            for own, replies in decided:
                absorb(hard[own], replies)


# Sensitivity, specificity, PPV and NPV: without noise, under random noise and in the worst case.


MEASURES = ("sensitivity", "specificity", "ppv", "npv")
ANSWER_HOLDS = "answer_holds"
"""The only measure of a table with no true classes."""


class Rate(NamedTuple):
    """A share, and its 95% interval. The ends of `value` differ only where rows are open."""

    value: Span
    interval: Span


Rates = dict[str, Rate | None]
"""By measure. None where no row stands behind it."""


class GroupRates(NamedTuple):
    """The figures of one group, or of all rows, when the class at `positive` is the positive one.

    grouping: None for all rows.
    positives: the rows that belong to that class.
    worst: if the engine proves nothing, the worst that was found. The true worst may be lower.
    """

    grouping: Grouping | None
    group: str | None
    positive: int
    rows: int
    patients: int
    positives: int
    no_noise: Rates
    random: Rates
    worst: Rates
    auc: float | None
    brier: float | None


@dataclass(frozen=True, eq=False)
class DiagnosticTable:
    """`lines` for each positive class: all rows first, and then each group.

    level: the expected one, or else an eighth of the highest, as an example.
    draws: the random copies of each row that is not proven there.
    broken_by_chance: how many correct rows random noise breaks, on average.
    worst_calls: by positive class, whether each row gets it when its noise does it most harm.
        An open row counts as harmed.
    moves: if the classes are bands.
    """

    level: int
    draws: int
    broken_by_chance: float
    lines: tuple[GroupRates, ...]
    worst_calls: dict[int, Flags]
    moves: Moves | None = None


def diagnostic_table(
    certified: ToleranceResult,
    groupings: Sequence[Grouping],
    positives: Sequence[int],
    searcher: Searcher,
) -> DiagnosticTable:
    study, figures = certified.study, certified.figures
    level = study.options.at_level or max(1, study.levels.top // 8)
    drawn, draws = random_answers(certified, level)
    wrong = wrong_classes(certified, level, drawn, searcher)
    risks = _risks(study)
    everyone = [_Groups(study, grouping) for grouping in (None, *groupings)]
    lines, worst_calls = [], {}
    for k in positives if study.labelled else range(len(study.model.classes)):
        truly = study.labels == k
        # Whether each row is called positive, when its noise does it most harm.
        found = np.where(truly, figures.possible >= level, wrong.known[:, k])
        proven = worst_calls[k] = np.where(truly, figures.proven >= level, wrong.may[:, k])
        # With no noise, with random noise and in the worst case: the worse end, and the better.
        calls = [
            (study.predicted == k, study.predicted == k),
            (drawn[:, k], drawn[:, k]),
            (proven if study.options.traits.proves else found, found),
        ]
        for groups in everyone:
            rates = zip(*(groups.rates(truly, *ends) for ends in calls), strict=True)
            lines += [groups.line(g, k, own, risks) for g, own in enumerate(rates)]
    kept = drawn[study.correct, study.labels[study.correct]]
    moves = band_moves(certified, level, drawn, wrong, searcher) if study.model.bands else None
    return DiagnosticTable(level, draws, float((1 - kept).sum()), tuple(lines), worst_calls, moves)


def ratios(truly: Flags, called: Floats) -> dict[str, tuple[Floats, Floats]]:
    """By measure, what each row adds to the numerator and to the denominator."""
    belongs = truly.astype(float)
    hits, passes = called * belongs, (1 - called) * (1 - belongs)
    terms = [(hits, belongs), (passes, 1 - belongs), (hits, called), (passes, 1 - called)]
    return dict(zip(MEASURES, terms, strict=True))


def _risks(study: Study) -> ClassScores | None:
    """None without true classes, and for a model that gives only its answer."""
    if not study.labelled:
        return None
    risks = ClassScores.of(study)
    only_answers = not risks.probabilities and len(np.unique(risks.scores)) <= 2
    return None if only_answers else risks


class _Groups:
    """The rows of `study` by group. A cluster is the rows that one patient has in one group."""

    def __init__(self, study: Study, grouping: Grouping | None) -> None:
        self._study, self._grouping = study, grouping
        self._codes = np.zeros(len(study), np.int64) if grouping is None else grouping.codes
        keys = self._codes * len(study) + study.patients
        clusters, self._cluster_of_row = np.unique(keys, return_inverse=True)
        self._group_of_cluster = clusters // len(study)

    def rates(self, truly: Flags, worse: Flags | Floats, better: Flags | Floats) -> list[Rates]:
        """For each group. `worse` and `better` bound how often each row is called positive."""
        low, high = (self._shares(truly, calls.astype(float)) for calls in (worse, better))
        names = MEASURES if self._study.labelled else (ANSWER_HOLDS,)
        return [
            {name: _rate(low[m, :, group], high[m, :, group]) for m, name in enumerate(names)}
            for group in range(low.shape[2])
        ]

    def line(
        self, group: int, positive: int, rates: Sequence[Rates], risks: ClassScores | None
    ) -> GroupRates:
        rows = np.flatnonzero(self._codes == group)
        no_noise, random, worst = rates
        return GroupRates(
            self._grouping,
            None if self._grouping is None else self._grouping.names[group],
            positive,
            len(rows),
            int((self._group_of_cluster == group).sum()),
            int((self._study.labels[rows] == positive).sum()),
            no_noise,
            random,
            worst,
            *((None, None) if risks is None else _ranking(risks, rows, positive)),
        )

    def _shares(self, truly: Flags, called: Floats) -> Floats:
        """[measures, 3, groups]: each share, and its limits."""
        terms = ratios(truly, called).values()
        return np.array([self._share(part, whole) for part, whole in terms])

    def _share(self, part: Floats, whole: Floats) -> Floats:
        """The limits count patients, as if each one's rows and draws always agreed (Kish)."""
        weights, rows = (np.bincount(self._cluster_of_row, own) for own in (whole, whole > 0))
        total = np.bincount(self._codes, whole)
        total[total == 0] = np.nan
        value = np.minimum(np.bincount(self._codes, part) / total, 1)
        n_eff = total**2 / np.bincount(self._group_of_cluster, weights * rows)
        return np.array([value, *wilson(value, n_eff, quantile(ALPHA))])


def _rate(low: Floats, high: Floats) -> Rate | None:
    """An end with no rows behind it could be anything."""
    if np.isnan(low[0]) and np.isnan(high[0]):
        return None
    least, lower, _ = np.nan_to_num(low, nan=0.0).clip(0, 1).tolist()
    most, _, upper = np.nan_to_num(high, nan=1.0).clip(0, 1).tolist()
    return Rate(Span(least, most), Span(min(lower, least), max(upper, most)))


def _ranking(risks: ClassScores, rows: Ints, positive: int) -> tuple[float | None, float | None]:
    """The AUC and the Brier score of one class against the rest."""
    labels, scores = risks.labels[rows], risks.scores[rows]
    if scores.shape[1] > 2:
        labels = (labels == positive).astype(np.int64)
        scores = np.column_stack([1 - scores[:, positive], scores[:, positive]])
    return ClassScores(labels, scores, risks.probabilities).performance()[:2]
