"""Certifying a whole training table in little time, for the figures before and after."""

from dataclasses import replace

import numpy as np

from fannet.arrays import Ints
from fannet.certifying.figures import Figures
from fannet.certifying.prover import Prover
from fannet.certifying.tolerance import Progress, certify_study
from fannet.engines.protocol import Answer, UnsafeSets
from fannet.engines.registry import open_engine
from fannet.study.study import Study

_RETRIES = 4


def certify_rows(study: Study, rows: Ints, seconds: float, progress: Progress | None) -> Figures:
    """The tolerances of `rows`, in `seconds` each.

    Half of that goes to the usual search, which spends nearly all of it on the hardest level. The
    rest proves lower levels of the rows that this leaves open, which is far quicker.
    """
    part = replace(_restricted(study, rows), options=replace(study.options, timeout=seconds / 2))
    figures, options, network = (
        certify_study(part, progress).figures,
        part.options,
        part.model.scorer,
    )
    engine = open_engine(options.engine, network, jobs=options.jobs)
    unsafe = UnsafeSets.outscored(part.labels, network.outputs)
    prover = Prover(engine, part.region, unsafe, options.seed)
    proven, ceilings, each = figures.proven.copy(), figures.possible.copy(), seconds / 2 / _RETRIES
    for _ in range(_RETRIES):
        unsettled = np.flatnonzero(ceilings - proven > 1)
        if not len(unsettled):
            break
        levels = (proven[unsettled] + 2 * ceilings[unsettled]) // 3
        for positions, replies in prover.decide(unsettled, levels, np.full(len(levels), each)):
            own, tried, holds = (
                unsettled[positions],
                levels[positions],
                replies.answer == Answer.PROVEN,
            )
            proven[own[holds]], ceilings[own[~holds]] = tried[holds], tried[~holds]
    return replace(figures, proven=proven)


def _restricted(study: Study, rows: Ints) -> Study:
    """The study of some of its rows, to certify. They keep the noise of the whole table."""
    if len(rows) == len(study):
        return study
    inputs = study.inputs.take(rows)
    region = study.region.take(rows)
    return replace(
        study,
        inputs=inputs,
        region=region,
        labels=study.labels[rows],
        predicted=study.predicted[rows],
        patients=study.patients[rows],
        ids=None,
    )
