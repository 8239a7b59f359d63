"""The options of `fannet specify`. Importing this loads no numerical library."""

# ruff: noqa: RUF009 (`option` makes a dataclass field)

import re
from dataclasses import dataclass, fields
from decimal import Decimal
from functools import cached_property

from fannet.auditing.options import AuditOptions
from fannet.data.options import Names, flag, name_list, option
from fannet.errors import InputError
from fannet.regions.levels import Levels
from fannet.study.options import number

ANSWERS = "answers"
"""The measure that needs no labels: the share of answers that stay as they are."""
UNUSED = (
    *("step", "at", "grid", "certificate", "cross_check", "scheduler"),
    *("require", "min_group", "about", "counts", "detector"),
)
"""The options of an audit that mean nothing here."""
_ABOVE_ZERO = number("a number above 0", lambda value: 1e-20 < value < 1e30)
_FLOOR = re.compile(
    r"(?:(accuracy|sensitivity|specificity|ppv|npv)\s*(?:>=|≥)\s*)?(\d*\.?\d+)\s*(%?)",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class SpecifyOptions(AuditOptions):
    """An audit's options, and the goal."""

    keep: Names = option(
        ("95%",),
        name_list,
        "GOAL",
        "The share of answers that must stay as they are, or with labels a floor such as "
        "'sensitivity>=85%' on accuracy, sensitivity, specificity, ppv or npv. May be repeated. "
        "Default: 95%.",
    )
    positive: str | None = option(
        None, str, "LABEL", "The class that a floor takes as positive. Default: the second of two."
    )
    max_noise: float | None = option(
        None,
        lambda given: _ABOVE_ZERO(str(given).removesuffix("%")),
        "P",
        "The largest error to try. Default: 50, or 1000 with a noise file, which is 10 times it.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.traits.grid_only:
            raise InputError(f"specify tries errors of any size, which {self.engine} cannot.")
        for field in fields(self):
            if field.name in UNUSED and getattr(self, field.name) != field.default:
                raise InputError(f"specify takes no {flag(field.name)}.")
        if self.positive is not None and self.floors.keys() <= {ANSWERS, "accuracy"}:
            raise InputError("--positive needs a floor, such as --keep 'sensitivity>=85%'.")
        self.floors  # noqa: B018 (checks the goal now)

    @cached_property
    def floors(self) -> dict[str, float]:
        """The least share that each measure must keep."""
        floors: dict[str, float] = {}
        for text in self.keep:
            found = _FLOOR.fullmatch(text)
            share = float(Decimal(found[2]) / (100 if found[3] else 1)) if found else 0.0
            if not (found and 0 < share <= 1):
                raise InputError(
                    "--keep takes a share such as 95%, or a floor such as 'sensitivity>=85%' on "
                    f"accuracy, sensitivity, specificity, ppv or npv, not {text!r}. In a shell, "
                    "put a floor in quotes."
                )
            if (measure := (found[1] or ANSWERS).lower()) in floors:
                raise InputError(f"--keep gives two shares for the {measure}. Give one.")
            floors[measure] = share
        return floors

    @cached_property
    def levels(self) -> Levels:
        """One level: the largest error that is tried."""
        top = self.max_noise or (50 if self.noise_file is None else 1000)
        return Levels.choose(self._noise_kind, top, top, None)
