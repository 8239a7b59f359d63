"""Recognises a level that ends exactly on a cut, as 8% on an age of 25 does at a bin's edge of 27.

The last bit of the noisy value then decides the answer. So the level is a tie, and never safe.
"""

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.model.model import Model
from fannet.regions.members import just_outside
from fannet.regions.region import Region


def ends_on_cut(
    model: Model, region: Region, rows: Ints, levels: Ints, points: Floats, targets: Ints
) -> Flags:
    """Whether the user's model leaves the class in `targets` just outside each of `points`."""
    past, found = just_outside(region, rows, levels, points), targets.copy()
    if (tried := (past != points).any(axis=1)).any():
        with np.errstate(all="ignore"):  # Where a step fails, the user's model may raise an error.
            tried &= np.isfinite(model.scorer.evaluate(past)).all(axis=1)
        found[tried] = model.predict(past[tried])
    return np.asarray((found != targets) & (found >= 0))
