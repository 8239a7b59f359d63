"""The options of an audit. Importing this loads no numerical library."""

# ruff: noqa: RUF009 (`option` makes a dataclass field)

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fannet.data.options import Names, one_of, option
from fannet.errors import InputError
from fannet.study.options import RunOptions, file_path, whole_number

REQUIRE_HELP = (
    "Exit with status 1 unless this holds in the worst case at the expected error, for all "
    "patients and for each group: a floor such as 'sensitivity>=80%' on sensitivity, specificity, "
    "ppv or npv, 'loss<=10%' for each class's loss to noise, or 'gap<=10%'. May be repeated."
)
GROUP_HELP = (
    "Compare the patient groups in this column. Cut a number with age:50,65, and cross columns "
    "with sex+age:50. May be repeated."
)


def text_list(given: Any) -> Names:
    """One text or several. Commas may separate cut points, so a text is never split here."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(dict.fromkeys(str(text).strip() for text in (given if several else [given])))


def group_list(given: Any) -> Names:
    if not all(texts := text_list(given)):
        raise InputError("--group takes a column, such as sex or age:50,65, and cannot be empty.")
    return texts


@dataclass(frozen=True, kw_only=True)
class AuditOptions(RunOptions):
    """`RunOptions`, and whom to compare."""

    out: Path | None = option(
        None,
        file_path,
        "DIR",
        "Write the report here. report.html and performance.csv hold no patient's values; the "
        "other files do. After an interruption, the same command goes on from its journal here.",
    )
    group: Names = option((), group_list, "COLUMN", GROUP_HELP)
    require: Names = option((), text_list, "RULE", REQUIRE_HELP)
    min_group: int | None = option(
        None,
        whole_number(1, 10**9),
        "N",
        "Leave a group out of a requirement that rests on under N of its patients.",
    )
    positive: str | None = option(
        None, str, "LABEL", "The class whose sensitivity is given, such as the disease."
    )
    about: Path | None = option(
        None,
        file_path,
        "FILE",
        "A text file for the report to show, such as the intended use and the model's version.",
    )
    counts: str = option(
        "auto",
        one_of("auto", "exact", "sampled"),
        "METHOD",
        "How to count counterexamples: auto (the default), exact or sampled.",
    )
    detector: str = option(
        "verifier",
        one_of("verifier", "fgsm"),
        "NAME",
        "Where the replayed B_R gets its counterexamples: verifier (the default) or fgsm.",
    )
