"""What `--require` may ask of an audit, and the mistakes that are found before any work."""

import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from fannet.auditing.diagnostic import MEASURES
from fannet.auditing.options import AuditOptions
from fannet.certifying.result import gate_level, read_share
from fannet.data.names import quoted
from fannet.errors import InputError
from fannet.study.study import Study

LOSS, GAP = "loss", "gap"
_RULE = re.compile(rf"(?:({'|'.join(MEASURES)})\s*(?:>=|≥)|({LOSS}|{GAP})\s*(?:<=|≤))([^,<>]*)")
_PLAINLY_POSITIVE = {("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes")}
"""The pairs of classes whose second is the positive one, without being told."""


class Requirement(NamedTuple):
    """`share` is a floor under one of the `MEASURES`, or a ceiling on `LOSS` or `GAP`."""

    measure: str
    share: Fraction

    @property
    def percent(self) -> str:
        return f"{float(self.share * 100):.15g}"

    def __str__(self) -> str:
        return f"{self.measure}{'>=' if self.measure in MEASURES else '<='}{self.percent}%"


def gap_rule(most: float | str) -> str:
    """The rule that `--require-gap` is short for."""
    share = read_share(most, "--require-gap")
    return f"{GAP}<={'100%' if share == 1 else str(most).strip()}"


def read_requirements(rules: Iterable[str], options: AuditOptions) -> list[Requirement]:
    requirements = list(dict.fromkeys(map(_read, rules)))
    for requirement in requirements:
        if requirement.measure != GAP:
            gate_level(options, f"--require '{requirement}'")
        elif options.bands and not options.group:
            raise InputError(
                "A gate on the gap does not rank bands, so it needs groups. Add --group."
            )
    return requirements


def _read(rule: str) -> Requirement:
    if not (found := _RULE.fullmatch(rule.lower())):
        raise InputError(
            "--require takes one floor such as 'sensitivity>=80%' on sensitivity, specificity, ppv "
            f"or npv, or one ceiling such as 'loss<=10%' on loss or gap, not {rule!r}. In a shell, "
            "put it in quotes."
        )
    measure, share = found[1] or found[2], read_share(found[3], f"--require {rule!r}")
    if measure in (LOSS, GAP) and share == 1 and "%" not in rule:
        raise InputError(f"--require {rule!r} would allow any {measure}. Write 1% or 100%.")
    return Requirement(measure, share)


def check_classes(requirements: list[Requirement], study: Study, options: AuditOptions) -> None:
    """A floor needs true classes, and is not left to a guess at which of two is the disease."""
    classes = study.model.classes
    plain = len(classes) > 2 or tuple(map(str.lower, classes)) in _PLAINLY_POSITIVE
    for floor in (own for own in requirements if own.measure in MEASURES):
        study.require_labels(f"--require '{floor}'")
        if options.positive is None and not plain:
            raise InputError(
                f"--require '{floor}' depends on which of {quoted(classes)} is the positive class, "
                "such as the disease. Name it with --positive."
            )
