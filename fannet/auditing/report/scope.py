"""What an audit covers, and what it leaves out."""

from fannet.auditing.grouping import Grouping, group_rows
from fannet.auditing.report.gaps import judged_text
from fannet.auditing.result import Audit
from fannet.certifying.summary import CAVEAT
from fannet.data.matching import shares_text
from fannet.report.document import Block, Text, TextTable
from fannet.reported import Record
from fannet.study.wording import scope_blocks, table_digests, terms_of, time_text

# Whom `--skip-incomplete` left out of an audit, group by group.


def skipped_by_group(result: Audit) -> list[tuple[Grouping, dict[str, list[int]]]]:
    """Each grouping of the whole table, and by group, the rows left out and all rows."""
    skipped = result.study.inputs.skipped
    if skipped is None:
        return []
    groupings = (group_rows(skipped.whole, text) for text in result.options.group)
    return [(each, skipped.among(each.names, each.codes)) for each in groupings]


def skipped_keys(result: Audit) -> Record:
    counts = {each.title: own for each, own in skipped_by_group(result)}
    return {"skipped_by_group": counts} if counts else {}


def skipped_blocks(result: Audit) -> list[Block]:
    return [Text(f"By {each.title}: {shares_text(own)}.") for each, own in skipped_by_group(result)]


# What an audit does and does not show, how it was run, and what its words mean.


def scope_section(result: Audit) -> list[Block]:
    study, certified, options = result.study, result.certification, result.study.options
    shown = (
        "A row that is counted as holding keeps its answer under all the noise described below, up "
        "to that level. A row that is counted as broken has an example that the model itself was "
        "run on, or else a tie."
    )
    not_shown = (
        "Anything about other patients: these rows should be held out from training, and intervals "
        "assume patients like them. That the model is fair where no gap is clear, or why a gap "
        f"arises. Errors above {study.levels.phrase(study.levels.top)}, or in inputs held fixed. "
        + ("That the true classes are correct." if study.labelled else "That any answer is right.")
    )
    claims = [("Proven", shown) if options.traits.proves else ("Shown", CAVEAT)]
    settings = [
        ("Verdict", f"judged {judged_text(result.class_gap, study.levels)}"),
        ("Engine", f"{options.engine}, {time_text(options)}, seed {options.seed}"),
    ]
    heading, facts, *notes = scope_blocks(study, certified.arithmetic, folder=False, sheet=False)
    assert isinstance(facts, TextTable)
    digests = [*study.model.digests.items(), *table_digests(study)]
    return [
        TextTable((), [*claims, ("Not shown", not_shown)], "<<"),
        heading,
        facts._replace(rows=[*facts.rows, *settings]),
        *notes,
        *([] if certified.cross_check is None else certified.cross_check.summary()),
        Text("Files (SHA-256)", "heading"),
        TextTable((), digests, "<<"),
    ]


def glossary_section(result: Audit) -> list[Block]:
    study, terms = result.study, terms_of(result.study)
    classes = "A diagnosis that the model can give. Patients are sorted by "
    words = {
        "Row": "One line of the table: one patient's measurements, at one time.",
        "Class": classes + ("their true class." if study.labelled else "the model's answer."),
        "Noise": "Error in the measurements. Its level says how large it may be.",
        "Break": f"A row breaks if some noise up to a level makes its {terms.answer} {terms.harm}.",
        "Loss to noise": f"The share of the {terms.kind}rows that break.",
    }
    if study.options.traits.proves:
        words |= {
            terms.holding.capitalize(): f"No noise up to the level makes the {terms.answer} "
            f"{terms.harm}. This is proven, and is also called certified.",
            "Tolerance": "The highest level at which that is so.",
            "Open": "Neither proven to hold nor shown to break, as when time ran out. Open rows "
            "make a figure a range, such as “12 to 14”, which holds the true figure.",
            "Decided, borderline": "A row is decided once its tolerance is known exactly. It is "
            "borderline if it comes so near a tie that the computer's rounding could settle it.",
        }
    words |= {
        "Gap, points": "A gap is the highest share minus the lowest, in percentage points: 80% "
        "against 70% is 10 points. Shares of harm are rounded up, and others down.",
        "Interval": "The range in which a figure lies for other patients like these, with 95% "
        "confidence. Several rows of one patient count as one patient.",
    }
    return [TextTable((), list(words.items()), "<<")]
