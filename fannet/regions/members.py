"""Points of a region: random ones, the farthest in a direction, and the nearest to given ones.

A counterexample counts only if `nearest_members` leaves it unchanged. No proof rests on this.
"""

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.regions.box import Box
from fannet.regions.draws import Deviates, noisy_copies
from fannet.regions.region import Region
from fannet.regions.reporting import Reporting
from fannet.regions.sources import Shifts
from fannet.roundoff import BOX_ROUNDING, MEMBER_ROUNDING
from fannet.threads import row_parts

_SHORT_OF_ONE = 1 - 2.0**-20  # a move that leaves a whole number where it is
_SHORT_DECIMAL = 10  # significant digits
_MAGNIFIED = 2.0**24
_CLEAR = 1e-5  # a violation, or room to spare, that the solver cannot have got wrong


def random_members(
    region: Region,
    rows: Ints,
    levels: Ints | Floats,
    random: np.random.Generator,
    *,
    events: bool = True,
) -> Floats:
    """A random member [rows, inputs] of the region of each of `rows` at its level.

    It is one of `noisy_copies`, with normal errors cut off at the region's ends. With `events`,
    the scenario is uniform among those possible; that says nothing of how often they happen.
    """
    scenarios = np.zeros(len(rows), np.int64)
    if events and region.events:
        for part in row_parts(len(rows), len(region.scenarios)):
            possible = region.possible_scenarios(rows[part], levels[part])
            chances = np.where(possible, random.random(possible.shape), -1.0)
            scenarios[part] = chances.argmax(axis=1)
    deviates = Deviates.of(region, len(rows), 1, random).within(region)
    return noisy_copies(region, rows, levels, deviates, scenarios)[:, 0]


def farthest_members(
    region: Region, rows: Ints, levels: Ints | Floats, direction: Floats
) -> Floats:
    """The corner of each row's region, with no event, towards `direction` [rows, inputs]."""
    if not region.shared:
        return region.points(rows, np.sign(direction) * levels[:, np.newaxis].astype(float))
    shifts = region.shifts(rows, levels, np.zeros(len(rows), np.int64))
    gains = np.einsum("rsi,ri->rs", shifts.shared, direction)
    own = shifts.up * (direction > 0) - shifts.down * (direction < 0)
    return shifts.moved(own + shifts.shift(np.maximum(np.sign(gains), shifts.least)))


def nearest_members(region: Region, rows: Ints, levels: Ints, points: Floats) -> Floats:
    """The inputs of the regions of `rows` at their `levels` that are nearest to `points`.

    A point comes back unchanged exactly if it is a member. With shared errors or events, any
    other becomes a member that is near it.
    """
    if not region.plain:
        scenarios = region.scenario_of(rows, levels, points)
        if region.shared:
            return _nearest_shifted(region.shifts(rows, levels, scenarios), points)
        return nearest_members(region.after(rows, scenarios), np.arange(len(rows)), levels, points)
    if region.grid or region.whole.any() or region.reporting:
        return _nearest_in(
            region.boxes(rows, levels), region.centre[rows], region.reporting, points
        )
    lower, upper = region.ends(rows, levels)
    return np.minimum(np.maximum(points, lower, out=lower), upper)


def exact_ends(region: Region, rows: Ints, points: Floats) -> Floats:
    """Members of the regions, with each value that is within rounding of a short decimal put on it.

    An end is drawn in by its rounding, so 25 and 8% give just under 27. The exact end is 27.
    """
    centre = region.centre[rows]
    decimals = np.char.mod(f"%.{_SHORT_DECIMAL}g", points).astype(float)
    near = np.abs(decimals - points) <= BOX_ROUNDING * (np.abs(centre) + np.abs(points - centre))
    return np.where(near & (points != centre), decimals, points).clip(region.floor, region.ceiling)


def _nearest_in(box: Box, centre: Floats, reporting: Reporting | None, points: Floats) -> Floats:
    return reporting.nearest(centre, box, points) if reporting else box.nearest(points)


def _nearest_shifted(shifts: Shifts, points: Floats) -> Floats:
    """Each of `points` if it is in the region, and else one that is, near it."""
    if shifts.reporting:
        points = shifts.reporting.outwards(shifts.centre, points)
    fractions = fractions_of(shifts, points)
    low, high = _shifts_for(shifts, points, MEMBER_ROUNDING)
    shift = shifts.shift(fractions)
    found = _nearest_in(shifts.at(fractions), shifts.centre, shifts.reporting, points)
    allowed = (shifts.floor <= points) & (points <= shifts.ceiling)
    allowed &= ~shifts.whole | (points == np.trunc(points))
    if shifts.reporting:  # its box has taken in the values that are half way
        allowed &= shifts.reporting.step == 0
    close = allowed & shifts.shared.any(axis=1) & (low <= shift) & (shift <= high)
    return np.where(close, points, found)


def fractions_of(shifts: Shifts, points: Floats) -> Floats:
    """[rows, shared errors]: small fractions whose boxes hold `points`, if any do."""
    low, high = _shifts_for(shifts, points, MEMBER_ROUNDING / 2)
    moving = shifts.shared != 0
    with np.errstate(all="ignore"):
        ends = low[:, np.newaxis] / shifts.shared, high[:, np.newaxis] / shifts.shared
        least = np.where(moving, np.minimum(*ends), -np.inf).max(axis=2)
        most = np.where(moving, np.maximum(*ends), np.inf).min(axis=2)
    fractions = np.nan_to_num(np.minimum(np.maximum(least, 0.0), most))
    entangled = (moving.sum(axis=1) > 1).any(axis=1) & np.isfinite(points).all(axis=1)
    for row in np.flatnonzero(entangled):
        fractions[row] = _solve(shifts.shared[row], low[row], high[row], shifts.least[row])
    return np.clip(fractions, shifts.least, 1.0)


def _shifts_for(shifts: Shifts, points: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """The least and the greatest shift from which an input's own errors reach `points`."""
    moves = points - shifts.centre
    reach = np.abs(shifts.centre) + np.abs(shifts.shared).sum(axis=1) + shifts.down + shifts.up
    if shifts.reporting:  # a little too far, and a value would be rounded to the next step
        reach = np.where(shifts.reporting.step > 0, -reach, reach)
    low = moves - shifts.up - tolerance * reach - _SHORT_OF_ONE * (shifts.whole & (moves <= 0))
    high = moves + shifts.down + tolerance * reach + _SHORT_OF_ONE * (shifts.whole & (moves >= 0))
    half: Floats | float = 0.0
    if shifts.reporting:  # a report comes of any value within half a step of its decimal
        step = shifts.reporting.step
        half = step / 2 * ~shifts.reporting.between_steps(points)
        offsets = np.where(half > 0, points - step * np.rint(points / (step + (step == 0))), 0.0)
        low, high = low - offsets - half, high - offsets + half
    low[points - half <= shifts.floor], high[points + half >= shifts.ceiling] = -np.inf, np.inf
    return low, high


def _solve(shared: Floats, low: Floats, high: Floats, least: Floats) -> Floats:
    """Fractions `f` with `low <= f @ shared <= high`, or the nearest miss, by a linear program."""
    from scipy.optimize import linprog

    sizes = np.abs(shared).sum(axis=0)
    moving = sizes > 0
    matrix = (shared[:, moving] / sizes[moving]).T
    matrix = np.vstack([matrix, -matrix])
    limits = np.concatenate([high[moving] / sizes[moving], -low[moving] / sizes[moving]])
    matrix, limits = matrix[np.isfinite(limits)], limits[np.isfinite(limits)]
    fractions = np.zeros(len(least))
    # The solver's own tolerance is too coarse, so a second pass corrects the first, magnified.
    for scale in (1.0, _MAGNIFIED):
        room = zip((least - fractions) * scale, (1 - fractions) * scale, strict=True)
        # The last variable is the largest violation. Making it negative keeps clear of the edges.
        found = linprog(
            np.append(np.zeros(len(least)), 1.0),
            A_ub=np.column_stack([matrix, -np.ones(len(matrix))]),
            b_ub=(limits - matrix @ fractions) * scale,
            bounds=[*room, (-1.0, None)],
        )
        if found.success:
            fractions = fractions + found.x[:-1] / scale
        if not found.success or abs(found.x[-1]) > _CLEAR:
            break
    return fractions
