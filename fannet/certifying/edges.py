"""Recognises a level that ends exactly on a cut, as 8% on an age of 25 does at a bin's edge of 27.

The last bit of the noisy value then decides the answer, so the level is never safe. It is a tie if
the user's model changes its answer at the exact end, and otherwise stays open.
"""

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.model.model import Model
from fannet.proofs.protocol import UnsafeSets
from fannet.regions.members import exact_ends
from fannet.regions.region import Region


def ends_on_cut(model: Model, region: Region, rows: Ints, points: Floats, targets: Ints) -> Flags:
    """Whether the class in `targets` is lost at the exact ends by `points`, and not at them."""
    ends = exact_ends(region, rows, points)
    found = np.asarray((ends != points).any(axis=1))
    if not found.any():
        return found
    outscored = UnsafeSets.outscored(targets, model.scorer.outputs)
    with np.errstate(all="ignore"):
        before, after = (outscored.margins(model.scorer.evaluate(own)) for own in (points, ends))
    found &= before > 0
    found &= np.isfinite(after)  # Where a step fails, the user's model may raise an error.
    if found.any():
        labels = model.predict(ends[found])
        found[found] = (labels != targets[found]) & (labels >= 0)
    return found
