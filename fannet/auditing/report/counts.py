"""B_R, which class flips into which, and each feature's lean: in words and as JSON."""

from fannet.auditing.report.features import features_by_harm
from fannet.auditing.result import Audit
from fannet.counting import Lean
from fannet.counting.examples import MOST_WANTED
from fannet.data.names import counted, listed
from fannet.report.document import Block, Text, TextTable
from fannet.reported import Record
from fannet.study.wording import levels_text, share_text, terms_of

_FEATURES_SHOWN = 20
_MOST_CLASSES_LEANING = 3


def count_blocks(result: Audit) -> list[Block]:
    """The figures of Naseer et al., each with what it means."""
    study, bias = result.study, result.bias
    wrong = "misclassified" if study.labelled else "given another answer"
    b_r = (
        f"B_R is the largest difference between classes in the odds that a noisy input is {wrong} "
        "or tied, counting errors on whole steps; 0 means none. It depends on the range of the "
        f"noise, so no finding rests on it. The JSON has its other forms. {study.plan.uncounted}"
    )
    blocks: list[Block] = [
        Text("Robustness bias, B_R", "heading"),
        Text(b_r.strip(), "item"),
        _b_r_table(result),
    ]
    if bias.counterexamples and len(bias.classes) > 2:
        flips = "Of the noisy examples that break each class, the share that land in each other."
        blocks += [Text("Which class flips into which", "heading"), Text(flips, "item")]
        blocks.append(flip_table(result))
    if bias.counterexamples:
        lean = (
            "A measurement's lean is the share of the examples that break a row in which it reads "
            "too high (up) or too low (down). Near 50%, it has no direction."
        )
        blocks += [Text("Lean", "heading"), Text(lean, "item"), _lean_table(result)]
    return [*blocks, *(Text(note, "item") for note in example_notes(result))]


def _b_r_table(result: Audit) -> TextTable:
    """The replayed figure is shown only if `--detector` asks for its examples."""
    bias, levels, lines = result.bias, result.study.levels, []
    figures = {"B_R": bias.b_r}
    if bias.detector == "fgsm":
        figures["B_R, replayed (FGSM)"] = bias.b_r_replay
    for name, figure in figures.items():
        first, last = map(levels.index_of, figure.noise)
        told = f"{figure.text}, over {levels_text(first, last, levels)}"
        if figure.weaker is not None:
            highest = figure.shares[figure.weaker]
            tied = (f"class {label}" for label, own in figure.shares.items() if own == highest)
            told += f"; highest odds: {listed(tied)}"
        lines.append((name, told))
    return TextTable((), lines, "<<")


def flip_table(result: Audit) -> TextTable:
    """Each true class's collected counterexamples, by the class that they get."""
    classes, lines = result.bias.classes, []
    for k, counts in enumerate(result.bias.matrix.tolist()):
        total = sum(counts)
        shares = [share_text(count / total) if total else "0%" for count in counts]
        shares[k] = "–"
        lines.append([classes[k], f"{total:,}", *shares])
    headers = ["Class", "Examples", *(f"→ {label}" for label in classes)]
    return TextTable(headers, lines)


def example_notes(result: Audit) -> list[str]:
    """Say if no counterexample was collected, and if collecting them took a short cut."""
    bias, short_cuts = result.bias, []
    if bias.detector == "verifier" and bias.per_level < MOST_WANTED:
        short_cuts.append(f"number at most {bias.per_level} a row and level, not {MOST_WANTED}")
    if bias.source_rows is not None:
        short_cuts.append(f"were sought in only {counted(bias.source_rows, 'random row')}")
    if not bias.uniform:
        short_cuts.append("are only roughly uniform where flips are rare")
    notes = [] if bias.counterexamples else [_no_examples_text(result)]
    if short_cuts:
        notes.append(
            f"The examples, also behind the replayed B_R and the lean, {listed(short_cuts)}."
        )
    return notes


def _no_examples_text(result: Audit) -> str:
    """Only the counts can prove that there are none: a detector or a sample may miss them."""
    study = result.study
    if not study.correct.any():
        return "No row is right without noise, so there is none to flip."
    if result.flips.shares.high[study.correct].any():
        who = "FGSM" if result.bias.detector == "fgsm" else "The search"
        return f"{who} found no example on whole steps. That is no proof that no row flips."
    top = study.levels.text(study.levels.top)
    alone = " without an event" if study.region.events else ""
    return f"Up to {top}, no noise on whole steps flips a {terms_of(study).kind}row{alone}."


def _lean_table(result: Audit) -> TextTable:
    leans = {f"Class {label}": lean for label, lean in result.bias.lean_by_class.items()}
    if len(leans) > _MOST_CLASSES_LEANING:
        leans = {"All classes": result.bias.lean}
    names = features_by_harm(result)[:_FEATURES_SHOWN]
    lines = [[name, *(_lean_text(own[name]) for own in leans.values())] for name in names]
    return TextTable(["Measurement", *leans], lines)


def _lean_text(lean: Lean) -> str:
    """`82% up`: the share of counterexamples that move a feature its commoner way."""
    if lean.positive is None or lean.negative is None:
        return "undefined"
    way = "up" if lean.positive >= lean.negative else "down"
    return f"{max(lean.positive, lean.negative):.0%} {way}"


def count_keys(result: Audit) -> Record:
    return {"counts": result.flips.record(), "bias": result.bias.record()}
