"""Holds what a search found to the user's own model, on the table's own cells.

Each check is a few batched passes over the rows.
"""

from collections.abc import Callable

import numpy as np

from fannet.arrays import Floats, Ints, rows_of
from fannet.certifying.outcomes import Outcomes, Status
from fannet.errors import RefutedProofError
from fannet.study.study import Study
from fannet.threads import for_rows

_VALUES_PER_INPUT = 8
"""A scorer that holds more values than this for each of its inputs gets smaller batches."""


def least_margin_points(study: Study, rows: Ints, levels: Ints) -> Floats:
    """The corner [rows, inputs] of each row's box towards which its margin falls at the centre.

    That is the point of least margin of a two-class linear model, and an estimate for others.
    """
    centres = rows_of(study.region.centre, rows)
    with np.errstate(all="ignore"):
        gradient = study.model.scorer.loss_gradient(centres, study.labels[rows])
    return study.region.points(rows, np.copysign(levels[:, np.newaxis].astype(float), gradient))


def check_proofs(study: Study, rows: Ints, levels: Ints, *, real: bool = False) -> None:
    """Try the boxes of `rows`, proven at `levels`, at their points of least margin.

    Proofs that are `real` make no claim about rounding, so only a larger difference counts.
    """

    def check(part: slice) -> None:
        own = rows[part]
        points = least_margin_points(study, own, levels[part])
        labels, difference = study.inputs.compare(own, points)
        if not real:
            refuse_refuted(study, own[labels != study.labels[own]])
        if difference:
            raise difference

    _in_batches(check, study, len(rows))


def confirm_counterexamples(study: Study, outcomes: Outcomes) -> None:
    """Replay every counterexample on its row's own cells.

    A cluster has only a fitted object's export, and the two may differ within rounding. A point
    that the object does not confirm then becomes a close call in `outcomes`.
    """
    broken = np.flatnonzero(outcomes.broken)

    def confirm(part: slice) -> None:
        places = broken[part]
        rows, points = outcomes.row[places], rows_of(outcomes.point, places)
        labels, difference = study.inputs.compare(rows, points)
        flipped = labels != study.labels[rows]
        inside = (study.region.nearest(rows, outcomes.proven[places], points) == points).all(axis=1)
        refuse_refuted(study, rows[flipped & inside])
        if difference:
            raise difference
        for place in places[~flipped]:
            outcomes.broken[place] = 0
            if outcomes.status[place] == Status.DECIDED.code:
                outcomes.status[place] = Status.BORDERLINE.code
                outcomes.close[place] = outcomes.point[place]

    _in_batches(confirm, study, len(broken))


def refuse_refuted(study: Study, rows: Ints) -> None:
    """Stop if there are any `rows`, which lost their class inside a proven box."""
    if len(rows):
        raise RefutedProofError.about(study.model.name, study.row_name(int(rows[0])))


def _in_batches(check: Callable[[slice], None], study: Study, rows: int) -> None:
    scorer = study.model.scorer
    width = max(scorer.inputs, scorer.values_per_row // _VALUES_PER_INPUT)
    for_rows(check, rows, width, study.options.jobs)
