"""Holds the network, and the proofs about it, to the user's own model on the table's own cells.

Sampling proves nothing, but a misread model shows where it is tried. Every check is a few batched
passes over the rows.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fannet.analysis.inputs import Inputs
from fannet.analysis.outcome import Outcome, Status
from fannet.arrays import Floats, Ints
from fannet.data.categories import distinct
from fannet.errors import RefutedProofError
from fannet.network.gradients import loss_gradient
from fannet.network.steps import Network
from fannet.noise import Ladder

if TYPE_CHECKING:
    from fannet.analysis.study import Study

ROWS_COMPARED = 2_000
_LEAST_DRAWS = 200
_VALUES_AT_ONCE = 2**19


def check_spellings(inputs: Inputs) -> None:
    """Compare on one row for each different cell of each categorical column."""
    if inputs.own:
        rows = np.unique(np.concatenate([distinct(cells)[0] for cells in inputs.own.values()]))
        inputs.check_agreement(rows, inputs.points[rows])


def check_boxes(inputs: Inputs, ladder: Ladder, seed: int) -> None:
    """Compare on some rows, inside their boxes, and at corners, the widest box's among them."""
    random = np.random.default_rng(seed)
    rows = random.permutation(len(ladder.centre))[:ROWS_COMPARED]
    rows = np.resize(rows, max(len(rows), _LEAST_DRAWS))
    inside, corner = random.uniform(-1, 1, (2, len(rows), ladder.centre.shape[1]))
    rungs = random.integers(1, ladder.rungs + 1, (len(rows), 1))
    # With many features, random signs hardly ever all agree.
    extreme = np.broadcast_to(np.sign(corner[:, :1]) * ladder.rungs, corner.shape)
    for noise in (np.zeros_like(inside), inside * rungs, np.sign(corner) * rungs, extreme):
        inputs.check_agreement(rows, ladder.points(rows, noise))


def least_margin_points(
    network: Network, ladder: Ladder, rows: Ints, rungs: Ints, targets: Ints
) -> Floats:
    """The corner [rows, inputs] of each row's box towards which its margin falls at the centre.

    That is the point of least margin of a two-class linear model, and an estimate for others.
    """
    with np.errstate(all="ignore"):
        gradient = loss_gradient(network, ladder.centre[rows], targets)
    return ladder.points(rows, np.copysign(rungs[:, np.newaxis], gradient))


def check_proofs(study: "Study", rows: Ints, rungs: Ints, *, real: bool = False) -> None:
    """Try the boxes of `rows`, proven at `rungs`, at their points of least margin.

    Proofs that are `real` make no claim about rounding, so only a larger difference counts.
    """
    network, size = study.classifier.network, _rows_at_once(study)
    for first in range(0, len(rows), size):
        part, reach = rows[first : first + size], rungs[first : first + size]
        points = least_margin_points(network, study.ladder, part, reach, study.labels[part])
        labels, difference = study.inputs.compare(part, points)
        if not real:
            refuse_refuted(study, part[labels != study.labels[part]])
        if difference:
            raise difference


def confirm_counterexamples(study: "Study", outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The outcomes, once every counterexample has been replayed on its row's own cells.

    A cluster has only a fitted object's export, and the two may differ within rounding. A point
    that the object does not confirm is then a close call.
    """
    confirmed, size = list(outcomes), _rows_at_once(study)
    found = [(k, o.row, o.proven, o.broken.point) for k, o in enumerate(outcomes) if o.broken]
    for first in range(0, len(found), size):
        places, rows, proven, points = map(np.array, zip(*found[first : first + size], strict=True))
        labels, difference = study.inputs.compare(rows, points)
        flipped = labels != study.labels[rows]
        box = study.ladder.stack(rows, proven)
        inside = ((box.lower <= points) & (points <= box.upper)).all(axis=1)
        refuse_refuted(study, rows[flipped & inside])
        if difference:
            raise difference
        for place, point in zip(places[~flipped], points[~flipped], strict=True):
            outcome = outcomes[place]._replace(broken=None)
            if outcome.status is Status.DECIDED:
                outcome = outcome._replace(status=Status.BORDERLINE, close=point)
            confirmed[place] = outcome
    return confirmed


def refuse_refuted(study: "Study", rows: Ints) -> None:
    """Stop if there are any `rows`, which lost their class inside a proven box."""
    if len(rows):
        raise RefutedProofError.about(study.classifier.name, study.row_name(int(rows[0])))


def _rows_at_once(study: "Study") -> int:
    return max(1, _VALUES_AT_ONCE // sum(study.classifier.network.widths))
