"""Everything that an audit settles, or refuses, before the long work starts."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fannet.auditing.grouping import Grouping, group_rows, read_terms
from fannet.auditing.options import AuditOptions
from fannet.auditing.requirements import check_classes, read_requirements
from fannet.data.names import as_argument, quoted
from fannet.data.reading import TableSource, read_table
from fannet.data.roles import assign_roles, find_positive
from fannet.errors import InputError
from fannet.study.inputs import read_inputs
from fannet.study.study import Study, prepare

MOST_ABOUT_CHARACTERS = 100_000


@dataclass(frozen=True, eq=False)
class Request:
    """An audit of `study`. `positives` are the classes to take as positive, by position.

    about: the text of the `about` file.
    """

    study: Study
    options: AuditOptions
    groupings: tuple[Grouping, ...]
    positives: tuple[int, ...]
    about: str = ""


def prepare_audit(model: Any, data: TableSource, options: AuditOptions) -> Request:
    """Read the model and the table, and check the groups against them."""
    if options.min_group is not None and not options.group:
        raise InputError("--min-group leaves out small groups, and there are none. Add --group.")
    requirements = read_requirements(options.require, options)
    study = (_prepare_with_groups if options.group else prepare)(model, data, options)
    groupings = groupings_for(study, options.group)
    check_classes(requirements, study, options)
    classes = study.model.classes
    positives = list(range(len(classes)))
    if options.positive is not None:
        positives = [find_positive(options.positive, classes)]
    return Request(study, options, groupings, tuple(positives), _read_about(options.about))


def _read_about(path: Path | None) -> str:
    if path is None:
        return ""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_ABOUT_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: --about takes plain text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: --about cannot read it: {error.strerror}.") from None
    if len(text) > MOST_ABOUT_CHARACTERS:
        raise InputError(f"{path}: --about takes up to {MOST_ABOUT_CHARACTERS:,} characters.")
    return text.strip()


def groupings_for(study: Study, texts: tuple[str, ...]) -> tuple[Grouping, ...]:
    """The grouping that each `--group` asks for. Two spellings of one count once."""
    groupings = {}
    for text in texts:
        _check_columns(study, text)
        grouping = group_rows(study.table, text)
        groupings[grouping.terms] = grouping
    return tuple(groupings.values())


def _prepare_with_groups(model: Any, data: TableSource, options: AuditOptions) -> Study:
    """Set group columns aside where they would be taken for the label, or for an unnamed input."""
    table, logger = read_table(data, options), logging.getLogger("fannet")
    data = data if table.path is None else table  # a file is read only once
    grouped = {term.column for text in options.group for term in read_terms(table, text)}
    roles = assign_roles(table, options, labelled=options.guesses_label)
    while roles.label in grouped and options.label is None and table.lookup("label") is None:
        last = table.names[roles.label]
        options = _ignoring(options, [last])
        roles = assign_roles(table, options)
        logger.warning(f"{last!r} holds groups, so the column before it is tried as the label.")
    try:
        return prepare(model, data, options)
    except InputError:
        spare = [table.names[k] for k in roles.rest if k in grouped]
        if not spare or _fits(model, data, options):
            raise
        if not _fits(model, data, options := _ignoring(options, spare)):
            raise
    logger.warning(
        f"The model does not name its inputs, and fits the table without {quoted(spare)}, so that "
        "is taken to be no input of it. If it is one, list the inputs with --inputs."
    )
    return prepare(model, data, options)


def _ignoring(options: AuditOptions, names: list[str]) -> AuditOptions:
    return replace(options, ignore=tuple(dict.fromkeys([*(options.ignore or ()), *names])))


def _fits(model: Any, data: TableSource, options: AuditOptions) -> bool:
    try:
        read_inputs(model, data, options)
    except InputError:
        return False
    return True


def _check_columns(study: Study, text: str) -> None:
    inputs = study.inputs
    noisy = {inputs.match.columns[j]: inputs.names[j] for j in study.plan.moving}
    for column, cuts in read_terms(study.table, text):
        name = study.table.names[column]
        if column == inputs.roles.label:
            raise InputError(
                f"--group names {name!r}, which holds the true classes. Every audit compares "
                "those; --group is for another column."
            )
        if column == inputs.roles.id:
            raise InputError(f"--group names {name!r}, which --id says names single patients.")
        if column in noisy and not cuts:
            group_rows(study.table, text)  # a number with many values needs cuts instead
            fixed = as_argument([*(study.options.fixed or ()), noisy[column]])
            cure = "Leave it out of --features." if study.options.features else None
            raise InputError(
                f"--group names {name!r}, which the model reads as a noisy number. Noise on a "
                f"code would invent a gap between the groups. {cure or f'Add --fixed {fixed}'}"
            )
