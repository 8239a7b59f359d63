"""Whom `--skip-incomplete` left out of an audit, group by group."""

from typing import TYPE_CHECKING

from fannet.auditing.grouping import group_rows
from fannet.data.skipping import shares_text
from fannet.report.document import Block, Text
from fannet.reported import Record

if TYPE_CHECKING:
    from fannet.auditing.result import AuditResult


def _by_group(result: "AuditResult") -> dict[str, dict[str, list[int]]]:
    skipped = result.study.inputs.skipped
    if skipped is None:
        return {}
    texts = getattr(result.study.options, "group", ())
    groupings = (group_rows(skipped.whole, text) for text in texts)
    return {each.title: skipped.among(each.names, each.codes) for each in groupings}


def group_keys(result: "AuditResult") -> Record:
    counts = _by_group(result)
    return {"skipped_by_group": counts} if counts else {}


def group_blocks(result: "AuditResult") -> list[Block]:
    return [Text(f"By {k}: {shares_text(v)}.") for k, v in _by_group(result).items()]
