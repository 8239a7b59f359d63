"""The pass-or-fail check that users put in their own CI."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from fannet.certifying.figures import Figures
from fannet.errors import InputError
from fannet.report.wording import grid_text
from fannet.study.options import Options


@dataclass(frozen=True)
class Gate:
    """A `requirement` in words, and each way in which it is not met. True if it passes."""

    requirement: str
    failures: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        return " ".join([f"{'Passed' if self else 'FAILED'}: {self.requirement}", *self.failures])

    def to_dict(self) -> dict[str, object]:
        return {"passed": bool(self), "requirement": self.requirement, "failures": [*self.failures]}


def read_share(given: float | str, asked_by: str) -> Fraction:
    """0.9 or 90%, exactly as written, so that 9 rows of 10 meet it."""
    text = str(given).strip()
    try:
        share = Fraction(repr(float(text.removesuffix("%")))) / (100 if text.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    except ValueError:
        pass
    raise InputError(f"{asked_by} takes a share such as 0.9 or 90%, not {text!r}.")


def gate_level(options: Options, at: float | None = None) -> int:
    level = options.at_level if at is None else options.levels.index_of(at)
    if level is None:
        raise InputError("--require-certified needs the noise level to hold at. Add --at.")
    return level


def require_certified(
    by_class: Mapping[str, Figures], options: Options, share: float | str, at: float | None
) -> Gate:
    """Only proven rows count, and a class with no rows has shown nothing."""
    needed, level = read_share(share, "--require-certified"), gate_level(options, at)
    failures = []
    for label, figures in by_class.items():
        low, high = figures.certified(level)
        if needed and not len(figures):
            failures.append(f"Class {label} has no rows in the table.")
        elif low < needed * len(figures):
            still_open = f", and {high - low:,} more still open" * (high > low)
            failures.append(
                f"Class {label} has {low:,} of {len(figures):,}{still_open}. "
                + _shortfall_text(math.ceil(needed * len(figures)), low, figures.correct)
            )
    return Gate(
        f"{float(needed * 100):g}% of each class must be provably right at "
        f"{options.levels.phrase(level)}{grid_text(options.grid)}.",
        tuple(failures),
    )


def _shortfall_text(needed: int, certified: int, correct: int) -> str:
    """How much of a class's shortfall is there before any noise."""
    short = f"That is {needed - certified:,} too few"
    if correct >= needed:
        return f"{short}; without noise it has enough."
    return f"{short}; even without noise it has {needed - correct:,} too few."
