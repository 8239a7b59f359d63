"""What `fannet.specify` returns: the result in words, as JSON, as a page and as a sheet."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import ROUND_DOWN, Context
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fannet.data.names import listed
from fannet.errors import InputError
from fannet.files import write_file
from fannet.report.document import Block, Text, TextTable
from fannet.report.pages import render
from fannet.reported import FORMATS, Record, Reported
from fannet.specifying.goal import Goal
from fannet.specifying.options import ANSWERS
from fannet.specifying.page import contour_chart, page_path
from fannet.specifying.result import SIZES, Entry, Today
from fannet.specifying.search import STANDARD_ERROR, Figures
from fannet.specifying.sheet import write_scaled_sheet
from fannet.study.records import study_record
from fannet.study.study import UNLABELLED, Study
from fannet.study.wording import (
    distribution_text,
    noise_text,
    note_blocks,
    scope_blocks,
    size_of,
    table_digests,
    time_option,
    warning_blocks,
)

if TYPE_CHECKING:
    import pandas as pd

_TOGETHER = "All together"
_THREE_DIGITS = Context(prec=3, rounding=ROUND_DOWN)


@dataclass(frozen=True, eq=False)
class Specification(Reported):
    """How large errors may be, for each of `inputs` alone and for all `together`.

    as_stated: with a sheet, how it does for all rows, and then for each group.
    by_answer: the share of each answer that stays under the sheet, or else at `together.cv`.
    """

    inputs: tuple[Entry, ...]
    together: Entry
    as_stated: tuple[Today, ...]
    by_answer: dict[str, float]

    @property
    def goal(self) -> Goal:
        return self.together.figures.goal

    @property
    def study(self) -> Study:
        return self.goal.study

    @property
    def keep(self) -> float | None:
        """The share of answers to keep; None if the goal has only floors on other measures."""
        return self.goal.floors.get(ANSWERS)

    @property
    def today(self) -> Today | None:
        return self.as_stated[0] if self.as_stated else None

    @property
    def improve_first(self) -> str | None:
        """The input whose stated error costs most, or with no sheet, that needs the least."""
        if not self.today:
            cvs = {entry: entry.figures.cv / entry.subject.top for entry in self.inputs}
            return min(cvs, key=cvs.__getitem__).feature if min(cvs.values()) < math.inf else None
        gains = {
            entry: self.goal.margins(entry.without).min()
            for entry in self.inputs
            if entry.without is not None
        }
        costless = self.goal.margins(self.goal.values(self.goal.no_error)).min()
        if self.goal.margins(self.today.random).min() >= costless:
            return None
        return max(gains, key=gains.__getitem__).feature

    def record(self) -> Record:
        asked = study_record(self.study)
        for key in ("step", "levels", "at", "grid"):
            del asked[key]
        floors = {name: floor for name, floor in self.goal.floors.items() if name != ANSWERS}
        groups = {"groups": [own.record() for own in self.as_stated[1:]]}
        return {
            "format": FORMATS["specify"],
            "keep": self.keep,
            "floors": floors,
            "positive": self.goal.positive_class if floors.keys() - {"accuracy"} else None,
            "inputs": [entry.record() for entry in self.inputs],
            "together": self.together.record(),
            "improve_first": self.improve_first,
            "today": self.today and self.today.record() | groups,
            "by_answer": self.by_answer,
            "arithmetic": self._arithmetic,
            **asked,
            "warnings": list(self._warnings()),
        }

    def to_frame(self) -> "pd.DataFrame":
        """A line for each input, and a last one with no `feature` for all together."""
        import pandas as pd

        lines = [
            (own.feature, own.unit, own.limit, own.cv, *own.cv_interval, *own.bias)
            for own in self._entries
        ]
        sizes = ["limit", "cv", "cv_low", "cv_high", "bias_down", "bias_up"]
        frame = pd.DataFrame(lines, columns=["feature", "unit", *sizes])
        return frame.astype(dict.fromkeys(sizes, float))

    def summary(self) -> list[Block]:
        headline, *details = self._verdict()
        return [
            Text(headline, "title"),
            *(Text(detail, "item") for detail in details),
            *warning_blocks(tuple(self._warnings())),
            *self._tables(),
            *note_blocks(self.study.notes),
        ]

    def write(self, out: str | Path) -> Path:
        """Write the page to `out`, an HTML file or a folder. Returns the page's path."""
        study, path = self.study, page_path(Path(out).expanduser())
        tried = f"the sizes above; the search stops at {noise_text(study, folder=False)}"
        meets = {own.meets for own in self.as_stated}
        page = render(
            "specification.html",
            study.model.name,
            study.table.name,
            size=size_of(len(study), int(study.patients.max()) + 1),
            today=date.today().isoformat(),
            look="alert" if False in meets else "passed" if meets == {True} else "",
            verdict=self._verdict(),
            warnings=list(self._warnings()),
            tables=self._tables(),
            charts=list(map(contour_chart, self.inputs)),
            scope=scope_blocks(study, self._arithmetic, folder=False, noise=tried),
            hashes=[*study.model.digests.items(), *table_digests(study)],
        )
        write_file(path, page, study.files, public=True)
        return path

    def save_noise(self, path: str | Path) -> None:
        """Write the sheet, scaled to meet the goal. With no sheet, each input gets one `sd`."""
        subject, plan = self.together.subject, self.study.plan
        if plan.errors and not plan.normal:
            size = min(self.together.figures.limit, subject.top)
        else:
            size = float(
                _THREE_DIGITS.create_decimal(repr(subject.size_for_audit(self.together.figures)))
            )
        if not size:
            raise InputError(f"{path}: is not written, since no error is shown to meet the goal.")
        # With no sheet, the figures took no value as rounded.
        stated: dict[str, Any] = {} if plan.errors else {"resolution": 0.0}
        study, source = self.study, f"fannet specify, to keep {self.goal.text}"
        errors = (
            error._replace(feature=study.inputs.names[j], source=source, **stated)
            for j, error in subject.random_plan.errors
        )
        path = Path(path).expanduser()
        write_scaled_sheet(path, errors, size / 100, study.options.decimal, study.files)

    def __repr__(self) -> str:
        return f"Specification({self._verdict()[0]!r})"

    @property
    def _arithmetic(self) -> str:
        return "real" if self.study.options.traits.real_only else self.study.model.scorer.precision

    @property
    def _entries(self) -> tuple[Entry, ...]:
        return (*self.inputs, self.together)

    def _verdict(self) -> list[str]:
        """The headline, and then what qualifies it."""
        whole, figures, today = self.together, self.together.figures, self.today
        cv, limit = _size(whole, figures.cv), _limit(whole, figures)
        if not today:
            spread = "a CV" if whole.unit == "%" else "an SD"
            told = [
                f"To keep {self.goal.text}, all inputs together may have {spread} of {cv}.",
                f"As a hard limit that holds in the worst case, they may have {limit}.",
            ]
        else:
            verb = {True: "meet", False: "miss", None: "may or may not meet"}[today.meets]
            how = "Drawn at random" if self.study.plan.normal else "In the worst case"
            missing = [_group(own.goal) for own in self.as_stated[1:] if own.meets is False]
            excepted = f", but not for {listed(missing)}" if missing and today.meets else ""
            told = [
                f"{how}, today's errors {verb} the goal of keeping {self.goal.text}{excepted}.",
                f"They may be {cv} as large at random, and {limit} in the worst case.",
            ]
            if missing and not excepted:
                told.append(f"The goal is missed for {listed(missing)}.")
        if stricter := list(_stricter_groups(whole)):
            told.append(f"To meet the goal in every group, the most is {listed(stricter)}.")
        answer = min(self.by_answer, key=self.by_answer.__getitem__)
        if self.by_answer[answer] < (self.keep or 0) - 0.005:
            told.append(
                f"{'Under random errors today' if today else 'At that random error'}, about "
                f"{self.by_answer[answer]:.0%} of the answers {answer!r} stay."
            )
        if first := next((own for own in self.inputs if own.feature == self.improve_first), None):
            why = "it needs the smallest error"
            if first.without is not None:
                values = zip(self.goal.floors, first.without, strict=True)
                shares = listed(f"{value:.1%} ({_measure(name)})" for name, value in values)
                why = f"with no error in it, random errors would leave {shares}"
            told.append(f"Improve {first.feature} first: {why}.")
        return told

    def _warnings(self) -> Iterator[str]:
        study = self.study
        yield from (own for own in study.warnings if own != UNLABELLED)
        if study.region.events:
            yield (
                "Only the worst case for all inputs together includes the sheet's events, since it "
                "does not say how often they happen."
            )
        if study.options.traits.proves and (
            unsettled := [_name(own) for own in self._entries if _is_open(own.figures)]
        ):
            yield (
                f"Open rows leave the hard limit a range for {listed(unsettled)}. Only its lower "
                f"end is proven. A larger {time_option(study.options)} may narrow it."
            )
        for entry in self._entries:
            if (error := entry.figures.cv_error) > 2 * STANDARD_ERROR:
                yield f"{_name(entry)}: the draws fix the CV or SD only to {2 * error:.0%} of it."
        groups = (own.goal for own in self.together.groups)
        if missing := [_group(goal) for goal in groups if not goal.met(goal.no_error)]:
            yield f"Even with no error, the goal is missed for {listed(missing)}."

    def _tables(self) -> list[Block]:
        headers = ["Input", "Hard limit", "CV or SD", "95% interval", "Bias"]
        headers += ["Today's CV or SD, bias"] * bool(self.today)
        lines = [
            (
                _name(entry),
                _limit(entry, entry.figures),
                _size(entry, entry.figures.cv),
                " to ".join(dict.fromkeys(_size(entry, end) for end in entry.figures.cv_interval)),
                " to ".join(_size(entry, end, "+") for end in entry.figures.bias),
                f"{_size(entry, entry.today[1])}, {_size(entry, entry.today[0], '+')}"
                if entry.today
                else "",
            )[: len(headers)]
            for entry in self._entries
        ]
        caption = "The largest errors, each with no other"
        legend = (
            "A hard limit is proven for these rows. A CV or SD is sampled, and its interval is for "
            "other patients like these. "
        )
        if self.together.subject.plan.biased:
            legend += "The bias of all inputs together is a multiple of the stated biases."
        else:
            legend += (
                "A bias of all inputs together moves them all the same way, where it can cancel. "
                "For biases that may go different ways, read the hard limit."
            )
        blocks: list[Block] = [TextTable(headers, lines, "<>", caption), Text(legend)]
        if self.together.groups:
            lines = [(_name(entry), *_strictest(entry)) for entry in self._entries]
            headers = ["Input", "Hard limit", "CV or SD", "Bias down", "Bias up"]
            blocks.append(TextTable(headers, lines, "<", "The group that needs the strictest"))
        if self.today:
            headers = ["Patients", "Rows", "Measure", "Random (95% interval)", "Worst case"]
            lines = [line for today in self.as_stated for line in _today_lines(today)]
            blocks.append(TextTable(headers, lines, "<><>", "Under today's errors"))
            blocks.append(Text(f"At random, {distribution_text(self.study.plan)}."))
        return blocks


def _name(entry: Entry) -> str:
    return entry.feature or _TOGETHER


def _group(goal: Goal) -> str:
    if goal.grouping is None:
        return "all"
    return f"{goal.group}" if "×" in goal.grouping else f"{goal.grouping} {goal.group}"


def _measure(name: str) -> str:
    return "answers kept" if name == ANSWERS else name


def _size(entry: Entry, size: float, sign: str = "") -> str:
    """`3.2%`, `0.12 mg/dL` or `0.8×`. `sign` is that of a format."""
    if math.isinf(size):
        tried = _size(entry, math.copysign(entry.subject.top, size), sign)
        return f"{'beyond' if sign else 'over'} {tried}"
    scale, unit = (100, "×") if entry.subject.as_stated else (1, entry.unit)
    number = f"{float(f'{size / scale:.3g}'):{sign * bool(size)}.12g}"
    return number + (unit if unit[:1] in ("%", "×", "") else f" {unit}")


def _is_open(figures: Figures) -> bool:
    return figures.limit_at_most > 1.02 * figures.limit + 1e-5 * figures.goal.study.levels[1]


def _limit(entry: Entry, figures: Figures) -> str:
    low, high = (_size(entry, end) for end in (figures.limit, figures.limit_at_most))
    if not figures.goal.study.options.traits.proves:
        return f"under {high}, unproven" if figures.limit_at_most < math.inf else "no proof"
    return f"{low} to {high}" if _is_open(figures) else low


def _strictest(entry: Entry) -> Iterator[str]:
    for name, group in entry.strictest.items():
        if group is None:
            yield "none"
        elif name == "limit":
            yield f"{_group(group.goal)}: {_limit(entry, group)}"
        else:
            yield f"{_group(group.goal)}: {_size(entry, SIZES[name](group), '+' * (name != 'cv'))}"


def _stricter_groups(entry: Entry) -> Iterator[str]:
    """The sizes that some group needs to be smaller than all patients together do."""
    cv, limit = entry.strictest["cv"], entry.strictest["limit"]
    if cv and cv.cv < entry.figures.cv:
        yield f"{_size(entry, cv.cv)} at random (for {_group(cv.goal)})"
    if limit and limit.limit < entry.figures.limit:
        yield f"{_limit(entry, limit)} in the worst case (for {_group(limit.goal)})"


def _today_lines(today: Today) -> Iterator[tuple[str, ...]]:
    for k, measure in enumerate(today.goal.floors):
        low, high = (f"{end[k]:.1%}" for end in today.interval)
        worst = (f"{math.floor(1000 * end[k] + 1e-9) / 10:g}%" for end in today.worst)
        random = f"{today.random[k]:.1%} ({low} to {high})"
        whose = _group(today.goal), f"{len(today.goal.rows):,}"
        yield *whose, _measure(measure), random, " to ".join(dict.fromkeys(worst))
