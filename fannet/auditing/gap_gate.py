"""`--require-gap`: the gate on the gaps in certified accuracy."""

from collections.abc import Sequence
from fractions import Fraction

from fannet.auditing.gaps import Comparison, Gap
from fannet.auditing.judgement import almost_none_hold
from fannet.auditing.phrases import (
    almost_none_text,
    holding_text,
    judged_text,
    pair_text,
    points,
    sides_text,
    size_text,
    who_text,
    why_undefined,
)
from fannet.certifying.gate import Gate, read_share
from fannet.regions.levels import Levels
from fannet.report.wording import grid_text
from fannet.study.study import Study


def require_gap(
    classes: Comparison,
    groupings: Sequence[Comparison],
    study: Study,
    most: float | str,
    min_group: int,
) -> Gate:
    """The gaps in these rows must be at most `most`, however the open rows turn out.

    A group is left out of each class in which it has fewer than `min_group` patients. No class
    is left out of the class gap, since the rare class is often the one that matters.
    """
    allowed, levels = read_share(most, "--require-gap"), study.levels
    requirement = (
        f"no gap in these rows may pass {float(allowed * 100):g} points "
        f"{judged_text(classes, levels)}{grid_text(study.options.grid)}."
    )
    failures, left_out = [_failure(classes, allowed, levels)], []
    for whole in groupings:
        large = whole.large_sides(min_group)
        if (small := whole.rows > large.rows).any():
            left_out.append(sides_text(whole, small))
        if whole.comparable and not large.comparable:
            failures.append(
                f"The gap between {who_text(whole)} is undefined: no class has two groups of "
                f"{min_group:,} patients. Lower --min-group."
            )
        else:
            failures.append(_failure(large, allowed, levels))
    if left_out:
        requirement += f" Left out, having under {min_group:,} patients: {'; '.join(left_out)}."
    return Gate(requirement, tuple(dict.fromkeys(filter(None, failures))))


def _failure(comparison: Comparison, allowed: Fraction, levels: Levels) -> str | None:
    who, gap = who_text(comparison), comparison.widest()
    if gap is None:
        return f"The gap between {who} is undefined: {why_undefined(comparison)}."
    if comparison.exactly(gap) > allowed:
        when = f"At {levels.text(gap.level)} noise"
        pair = pair_text(comparison, gap, when, "the provably right rows", holding_text)
        there_anyway = _without_noise_text(comparison, gap)
        return f"The gap between {who} is {size_text(gap.size)}. {pair} {there_anyway}"
    if allowed < 1 and almost_none_hold(comparison):
        return almost_none_text(comparison, levels)
    return None


def _without_noise_text(comparison: Comparison, gap: Gap) -> str:
    """How much of `gap` lies between the same two sides before any noise."""
    before = comparison.exactly(gap._replace(level=0))
    if before <= 0:
        return "None of that gap is there without noise."
    size = f"{points(float(before))} points"
    if before >= comparison.exactly(gap):
        return f"All of that gap is there without noise, where it is {size}."
    return f"Of that gap, {size} are there without noise."
