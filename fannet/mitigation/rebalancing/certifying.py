"""Certifying a whole training table in little time, for the figures before and after."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from fannet.analysis.figures import Figures
from fannet.analysis.study import Study
from fannet.analysis.tolerance import Progress, certify_study
from fannet.arrays import Ints
from fannet.engines.protocol import Answer, Query, Unsafe
from fannet.engines.registry import open_engine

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
        part.classifier.network,
    )
    engine = open_engine(options.engine, network, jobs=options.jobs)
    proven, ceilings, each = figures.proven.copy(), figures.possible.copy(), seconds / 2 / _RETRIES
    for _ in range(_RETRIES):
        unsettled = np.flatnonzero(ceilings - proven > 1)
        if not len(unsettled):
            break
        rungs = (proven[unsettled] + 2 * ceilings[unsettled]) // 3
        queries = [
            Query(box, Unsafe.outscored(int(label), network.outputs), False, each, options.seed)
            for box, label in zip(
                part.ladder.boxes(unsettled, rungs), part.labels[unsettled], strict=True
            )
        ]
        with closing(engine.decide(queries)) as verdicts:
            for position, verdict in verdicts:
                bound = proven if verdict.answer is Answer.PROVEN else ceilings
                bound[unsettled[position]] = rungs[position]
    return replace(figures, proven=proven)


def _restricted(study: Study, rows: Ints) -> Study:
    """The study of some of its rows, to certify. They keep the noise of the whole table."""
    if len(rows) == len(study):
        return study
    inputs = study.inputs.take(rows)
    ladder = replace(study.ladder, centre=study.ladder.centre[rows], unit=study.ladder.unit[rows])
    return replace(
        study,
        inputs=inputs,
        ladder=ladder,
        labels=study.labels[rows],
        predicted=study.predicted[rows],
        patients=study.patients[rows],
        ids=None,
    )
