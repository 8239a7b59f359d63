"""A model before and after rebalancing: in words, tables, a plot and JSON."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.auditing.diagnostic import ClassScores, Performance
from fannet.certifying.outcomes import Figures
from fannet.comparing.result import ModelComparison
from fannet.comparing.wording import headline, losses
from fannet.data.names import counted, listed
from fannet.files import write_file
from fannet.mitigation.options import RebalanceOptions
from fannet.mitigation.rebalancing.candidates import (
    LEAST_GAIN,
    SPARE_ROWS,
    Candidate,
    Evaluation,
    Obstacle,
    gain_interval,
    merit,
)
from fannet.mitigation.rebalancing.ceiling import Ceiling, ceiling_of
from fannet.mitigation.rebalancing.sides import LEAST_ROWS, Sides, Standing
from fannet.model.decision import LabelOutput
from fannet.report.document import Block, Text, TextTable
from fannet.report.plots import as_png
from fannet.reported import FORMATS, Record, Reported
from fannet.study.records import study_record
from fannet.study.study import Study
from fannet.study.wording import decision_text, noise_text, note_blocks, warning_blocks

if TYPE_CHECKING:
    import onnx
    import pandas as pd
    from matplotlib.figure import Figure

_CHANGES_SHOWN = 10
_CHANGE_KEYS = ["row", "label", "before", "after"]
_PASSES, _FAILS, _CHOSEN = "#0072b2", "#999999", "#d55e00"
_WORTH_A_LINE = 0.01  # the least that a costlier candidate must gain, to be shown


@dataclass(frozen=True, eq=False, repr=False)
class CertifiedModel:
    """One model on the table. `figures` are the proofs for its `rows`."""

    study: Study
    sides: Sides
    rows: Ints
    figures: Figures

    @cached_property
    def standing(self) -> Standing:
        """From what is proven."""
        return self.sides.standing(self.curves[0])

    @cached_property
    def at_best(self) -> Standing:
        """If every open row holds up to its first known counterexample."""
        return self.sides.standing(self.curves[1])

    @cached_property
    def curves(self) -> Floats:
        """[2, sides, judged]: certified accuracy, as proven and at best."""
        ends = self.figures.proven, self.figures.possible
        return np.array([self.sides.curves(self.rows, levels) for levels in ends])

    @property
    def gap(self) -> tuple[float, float]:
        return self.gap_of(None)

    def gap_of(self, origin: int | None) -> tuple[float, float]:
        """The least and the most that a grouping's gap can be. They differ while rows are open."""
        (low, high), peers = self.curves, self.sides.peers_of(origin)
        least = [low[own].max(axis=0) - high[own].min(axis=0) for own in peers]
        most = [
            np.max([high[side] - low[own[own != side]].min(axis=0) for side in own], axis=0)
            for own in peers
        ]
        return float(np.max(least, axis=0).clip(0).mean()), float(np.max(most, axis=0).mean())

    @property
    def open_rows(self) -> int:
        return int((self.figures.proven < self.figures.possible).sum())

    @property
    def accuracy(self) -> float:
        return float(self.study.correct.mean())

    @property
    def recall(self) -> dict[str, float]:
        study = self.study
        shares = np.bincount(study.labels, study.correct) / np.bincount(study.labels)
        return dict(zip(study.model.classes, shares.tolist(), strict=True))

    @cached_property
    def performance(self) -> Performance:
        return ClassScores.of(self.study).performance()

    @property
    def brier(self) -> float | None:
        """None if the model gives no probabilities."""
        return self.performance.brier


class Choice(NamedTuple):
    """The `candidates`, which users count from 1, and the position of the `chosen` one, if any.

    baseline: the user's model, with the recall that it would have on unseen rows.
    obstacles: for each candidate, the first guard that it was found to fail.
    """

    baseline: Evaluation
    candidates: list[Candidate]
    obstacles: list[Obstacle | None]
    chosen: int | None


@dataclass(frozen=True, eq=False, repr=False)
class RebalanceResult(Reported):
    """`model` is the new one; or, if no candidate was chosen, the old one unchanged.

    estimator: for XGBoost or LightGBM, a copy of your fitted object that predicts as `model` does.
        It is None for any other model, and if nothing changed.
    comparison: of the two on the test table, if one was given and the model changed.
    files: those that were read, which no output may replace.
    """

    model: "onnx.ModelProto"
    options: RebalanceOptions
    choice: Choice
    before: CertifiedModel
    after: CertifiedModel
    files: list[Path]
    estimator: Any = None
    comparison: ModelComparison | None = None

    @property
    def chosen(self) -> Candidate | None:
        return None if self.choice.chosen is None else self.choice.candidates[self.choice.chosen]

    @property
    def improved(self) -> bool:
        """Whether `model` is a candidate that passed every guard. One that you `pick` need not."""
        return self.choice.chosen is not None and not self.choice.obstacles[self.choice.chosen]

    @cached_property
    def gain_interval(self) -> tuple[float, float] | None:
        """The 95% interval of what the chosen candidate gained towards the goal, when held out."""
        if self.chosen is None:
            return None
        scores = self.choice.baseline, self.chosen.held_out
        return gain_interval(*scores, self.options.goal, self.before.study.patients)

    @cached_property
    def ceiling(self) -> Ceiling:
        """What no model can certify more than, on the rows of `before` and `after`."""
        return ceiling_of(self.before.study, self.before.sides, self.before.rows)

    @property
    def changed_rows(self) -> Ints:
        """The positions in `before.study` of the rows whose label changed."""
        return np.flatnonzero(self.before.study.predicted != self.after.study.predicted)

    @property
    def changed(self) -> list[dict[str, Any]]:
        """The rows whose label changed, each with its true `label`, `before` and `after`."""
        old, new = self.before.study, self.after.study
        classes = old.model.classes
        return [
            {
                "row": int(old.table.row_numbers[row]),
                **({} if old.ids is None else {"id": old.ids[row]}),
                "label": classes[old.labels[row]],
                "before": classes[old.predicted[row]],
                "after": classes[new.predicted[row]],
            }
            for row in self.changed_rows.tolist()
        ]

    def record(self) -> Record:
        study, choice, interval = self.before.study, self.choice, self.gain_interval
        return {
            "format": FORMATS["rebalance"],
            "improved": self.improved,
            "obstacle": _obstacle(self),
            **study_record(study),
            "goal": self.options.goal,
            "group": ", ".join(own.title for own in self.before.sides.groupings) or None,
            "recall_allowance": self.options.recall_allowance,
            "rows": len(study),
            "rows_certified": len(self.before.rows),
            "before": _snapshot_record(self.before),
            "after": _snapshot_record(self.after),
            "ceiling": {
                "rows": self.ceiling.rows,
                "lost": self.ceiling.lost.tolist(),
                "weakest": self.ceiling.share,
            },
            "changed": self.changed,
            "baseline": score_record(choice.baseline),
            "candidates": candidate_records(self),
            "chosen": None if choice.chosen is None else choice.chosen + 1,
            "gain_interval": interval and list(interval),
            "comparison": self.comparison and self.comparison.to_dict(),
        }

    def summary(self) -> list[Block]:
        study, sides = self.before.study, self.before.sides
        first, last = (study.levels.text(sides.judged[k]) for k in (0, -1))
        levels = f"at {first}" if first == last else f"averaged over {first} to {last}"
        certified, plain = _before_and_after(self)
        facts = [
            ("Noise", noise_text(study)),
            ("Decision", decision_text(self.after.study.model)),
            (
                "Allowance",
                f"{100 * self.options.recall_allowance:g} points of each class's recall; held-out "
                f"rows are noisy, and get {SPARE_ROWS} rows more",
            ),
        ]
        tested: list[Block] = []
        if self.comparison is not None:
            tested = [Text("On the test rows, which had no say in the choice", "heading")]
            tested += self.comparison.summary()
        return [
            *_verdict(self),
            *warning_blocks((*_warnings(self), *study.warnings)),
            Text(f"Candidates {where(self)}, by search and not by proof", "heading"),
            tradeoff_table(self),
            Text(
                "A candidate may also fail a guard on the whole table; --json gives each reason. "
                "Add --pick NUMBER to write another of them."
            ),
            Text(f"Certified accuracy on the table, {levels}", "heading"),
            certified,
            Text(_ceiling_text(self, levels)),
            Text("Without noise, on the table", "heading"),
            plain,
            *(_changes(self) if self.chosen else []),
            Text("What was checked", "heading"),
            TextTable((), facts, "<<"),
            *note_blocks((*_notes(self), *study.notes)),
            *tested,
        ]

    def to_frame(self) -> "pd.DataFrame":
        """The rows whose label changed."""
        import pandas as pd

        return pd.DataFrame(self.changed or None, columns=None if self.changed else _CHANGE_KEYS)

    def plot(self, path: str | Path) -> None:
        """Write a PNG of what each candidate gains, and what it costs."""
        image = as_png(partial(draw_tradeoff, self))
        write_file(Path(path).expanduser(), image, self.files, public=True)

    def __repr__(self) -> str:
        weakest = f"{self.before.standing.weakest:.3f} -> {self.after.standing.weakest:.3f}"
        return f"RebalanceResult(improved={self.improved}, weakest {weakest})"


def _snapshot_record(snapshot: CertifiedModel) -> Record:
    """A certified figure is [proven, at best], averaged over the judged levels."""
    sides, threshold = snapshot.sides, snapshot.study.model.threshold
    return {
        "accuracy": snapshot.accuracy,
        "recall": snapshot.recall,
        **snapshot.performance._asdict(),
        "threshold": threshold and threshold.value,
        "certified": dict(zip(sides.names, snapshot.curves.mean(axis=2).T.tolist(), strict=True)),
        "weakest": [snapshot.standing.weakest, snapshot.at_best.weakest],
        "gap": list(snapshot.gap),
        "gaps": {title: list(snapshot.gap_of(k)) for k, title in enumerate(sides.titles)},
        "open_rows": snapshot.open_rows,
    }


def _before_and_after(result: RebalanceResult) -> tuple[TextTable, TextTable]:
    """With noise, and without."""
    sides, classes = result.before.sides, result.before.study.model.classes
    shown = [result.before, result.after] if result.chosen else [result.before]
    headers = ("", "Before", "After") if result.chosen else ("", "Your model")

    def line(name: str, text: Callable[[CertifiedModel], str]) -> list[str]:
        return [name, *map(text, shown)]

    certified = [
        [f"{name} ({sides.sizes[k]:,})", *(_share(*own.curves[:, k].mean(axis=1)) for own in shown)]
        for k, name in enumerate(sides.names)
    ]
    certified.append(line(f"Weakest {side_word(result)}", _weakest))
    for k, title in enumerate(sides.titles):
        certified.append([f"Gap by {title}", *(_points(*own.gap_of(k)) for own in shown)])

    plain = [line("Accuracy", lambda own: _percent(own.accuracy))]
    plain += [[f"Recall of {c}", *(_percent(own.recall[c]) for own in shown)] for c in classes]
    if all(own.performance.mean_risk is not None for own in shown):
        name = f"Mean risk of {classes[1]} (observed: {result.before.performance.observed:.1%})"
        plain.append(line(name, lambda own: f"{own.performance.mean_risk:.1%}"))
    plain.append(line("AUC", lambda own: f"{own.performance.auc:.3f}"))
    if all(own.brier is not None for own in shown):
        plain.append(line("Brier score (lower is better)", lambda own: f"{own.brier:.4f}"))
    return TextTable(headers, certified), TextTable(headers, plain)


def _ceiling_text(result: RebalanceResult, levels: str) -> str:
    ceiling, rows = result.ceiling, f"these {result.ceiling.rows:,} rows"
    left_out = "" if result.before.study.region.plain else " Events and shared errors are left out."
    if not ceiling.lost.any():
        return (
            f"Among {rows}, no two of different classes were found that noise can make alike. "
            f"That sets no limit to a repair, and promises none.{left_out}"
        )
    most = math.ceil(1000 * ceiling.share - 1e-9) / 10
    return (
        f"No model of the inputs that yours uses can take the weakest {side_word(result)} above "
        f"{most:.1f}% on {rows}, {levels}, as noise can make rows of different classes alike. To "
        "pass that takes smaller errors or more inputs. On new patients, the best model may fall "
        f"far short of it.{left_out}"
    )


def _percent(share: float) -> str:
    """A share of rows that do well is rounded down, wherever it stands."""
    return f"{math.floor(1000 * share + 1e-9) / 10:.1f}%"


def _share(low: float, high: float) -> str:
    return _percent(low) if high - low < 0.001 else f"{_percent(low)} to {high:.1%}"


def _weakest(snapshot: CertifiedModel) -> str:
    return _share(snapshot.standing.weakest, snapshot.at_best.weakest)


def _points(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(f"{100 * end:.1f}" for end in (low, high))) + " points"


def _obstacle(result: RebalanceResult) -> str | None:
    """That of the chosen candidate; or if there is none, of the most promising one."""
    choice, goal = result.choice, result.options.goal
    if not choice.candidates:
        return "cannot be made, as no threshold changes a label under this noise"
    best = np.argmax([merit(own.held_out, goal) for own in choice.candidates])
    found = choice.obstacles[best if choice.chosen is None else choice.chosen]
    return found.text if found else None


def _verdict(result: RebalanceResult) -> list[Block]:
    """The title, and then what the repair costs and what more could be had."""
    choice, word, chosen = result.choice, side_word(result), result.chosen
    sides = result.before.sides
    weakest = sides.names[sides.weakest(result.before.curves[0])]
    if chosen is None:
        title = "Found nothing better. The model is unchanged."
        items = [
            f"The weakest {word} is {weakest!r}.",
            f"The most promising candidate {_obstacle(result)}.",
        ]
    else:
        assert choice.chosen is not None and result.gain_interval is not None
        old, new = choice.baseline.standing, chosen.held_out.standing
        low, high = (100 * end for end in result.gain_interval)
        title = f"Raised the weakest {word} from {_percent(old.weakest)} to {_percent(new.weakest)}"
        if result.options.goal == "gap":
            title = (
                f"Narrowed the {word} gap from {100 * old.gap:.1f} to {100 * new.gap:.1f} points"
            )
        title += f" {where(result)}" + (", which may be chance." if low <= 0 else ".")
        if not result.improved:
            title = f"Wrote candidate {choice.chosen + 1}, as you asked. It {_obstacle(result)}."
        classes = result.before.study.model.classes
        recalls = zip(classes, choice.baseline.recall, chosen.held_out.recall, strict=True)
        items = [
            f"The gain's 95% interval is {low:.1f} to {high:.1f} points. These shares count the "
            "rows that a search did not break; the proven ones follow below.",
            f"Accuracy there goes from {_percent(choice.baseline.accuracy)} to "
            f"{_percent(chosen.held_out.accuracy)}, and recall "
            + listed(
                [f"of {name} from {_percent(was)} to {_percent(now)}" for name, was, now in recalls]
            )
            + ".",
            f"On the table, your model's weakest {word} is {weakest!r}.",
            *_gaps_grown(result),
        ]
    if result.comparison is not None:
        (pair,) = result.comparison.pairs
        items.append(" ".join([f"On the test rows: {headline(pair)}", *losses(pair)]))
    items += _larger_allowance(result)
    return [Text(title, "title"), *(Text(item, "item") for item in items)]


def _gaps_grown(result: RebalanceResult) -> list[str]:
    before, after, found = result.before, result.after, []
    sides, word = before.sides, side_word(result)
    changes = after.curves[0].mean(axis=1) - before.curves[0].mean(axis=1)
    for k, title in enumerate(sides.titles):
        was, now = before.gap_of(k), after.gap_of(k)
        own = np.flatnonzero(sides.counted & (sides.grouping_of == k))
        lost = [f"{sides.names[j]!r} lost {-100 * changes[j]:.1f}" for j in own if changes[j] < 0]
        grew = f"the gap by {title} grew from {_points(*was)} to {_points(*now)}"
        if lost:
            also = f", and {grew}" if now[0] > was[1] else ""
            found.append(f"On the table, {listed(lost)} points of certified accuracy{also}.")
        elif now[0] > was[1]:
            every = f"Every {word} gained" if (changes[own] > 0).all() else f"No {word} lost"
            found.append(f"{every} on the table, but {grew}.")
    return found


def _larger_allowance(result: RebalanceResult) -> list[str]:
    """The best candidate that recall alone rules out, if it is clearly better than the result."""
    choice, goal = result.choice, result.options.goal
    reached = merit(result.chosen.held_out if result.chosen else choice.baseline, goal)
    shown = worth_showing(result)
    barred = [
        (merit(own.held_out, goal), k)
        for k, (own, obstacle) in enumerate(zip(choice.candidates, choice.obstacles, strict=True))
        if obstacle and obstacle.guard == "recall" and k in shown
    ]
    if not barred or max(barred)[0] < reached + LEAST_GAIN:
        return []
    best, k = max(barred)
    aim = f"the gap to {-100 * best:.1f} points"
    if goal == "weakest":
        aim = f"the weakest {side_word(result)} to {_percent(best)}"
    obstacle = choice.obstacles[k]
    assert obstacle is not None
    return [
        f"A larger --recall-allowance would buy more: candidate {k + 1} takes {aim}, but "
        f"{obstacle.text}."
    ]


def _changes(result: RebalanceResult) -> list[Block]:
    changed = list(zip(result.changed_rows.tolist(), result.changed, strict=True))
    if not changed:
        return [Text("No row's label changed.")]
    changed.sort(key=lambda pair: pair[1]["before"] != pair[1]["label"])  # the lost rows first
    lines = []
    for row, change in changed[:_CHANGES_SHOWN]:
        label, before, after = change["label"], change["before"], change["after"]
        outcome = {before: "now wrong", after: "now right"}.get(label, "still wrong")
        lines.append([result.before.study.row_name(row), label, before, after, outcome])
    more = ""
    if len(changed) > _CHANGES_SHOWN:
        more = f" (the first {_CHANGES_SHOWN}; --json lists all)"
    return [
        Text(f"The label of {counted(len(changed), 'row')} changed{more}", "heading"),
        TextTable(("Row", "True class", "Before", "After", ""), lines, "<<<<<"),
    ]


def _warnings(result: RebalanceResult) -> list[str]:
    """What the program that runs the model has to do differently."""
    old, new = result.before.study.model, result.after.study.model
    if result.chosen is None or new.threshold is None or not isinstance(new.rule, LabelOutput):
        return []
    if result.chosen.trees or (
        isinstance(old.rule, LabelOutput) and old.threshold == new.threshold
    ):
        return []
    return [
        f"The new model decides at a stored threshold of {new.threshold.value:g}. Take its "
        f"decision from the output {new.rule.output!r}: to cut its scores where you did before "
        "would undo the repair. Give fannet no --threshold with it."
    ]


def _notes(result: RebalanceResult) -> list[str]:
    before, sides = result.before, result.before.sides
    small = [name for name, counts in zip(sides.names, sides.counted, strict=True) if not counts]
    refitted = any(own.trees for own in result.choice.candidates)
    notes = {
        "Your model has seen the held-out rows. Its figures there leave out what a stand-in, "
        "which has not, gets wrong.": result.choice.baseline.accuracy < before.accuracy,
        "It is taken to have been trained on this table, as it does far better here than the "
        "stand-in. If it was not, the repair costs more accuracy than is shown.": (
            refitted and result.choice.baseline.accuracy < before.accuracy
        ),
        "The new risks are calibrated on held-out rows, on your model's own scale, and are cut "
        "where yours were.": result.chosen and result.chosen.trees,
        "Only the threshold of this kind of model can move. The figures hold for new patients "
        "only if it was not trained on this table.": not was_tuned(result),
        "The choice was made on this table. Add --test TABLE to check it on other rows.": (
            result.chosen and result.comparison is None
        ),
        "A range means that some rows are open. If time ran out, a larger --budget narrows it.": (
            before.open_rows or result.after.open_rows
        ),
        f"Certified figures are for {len(before.rows):,} of the rows, drawn from every side.": (
            len(before.rows) < len(before.study)
        ),
        f"Not compared, for having under {LEAST_ROWS} rows: {'; '.join(small)}.": small,
    }
    return [note for note, applies in notes.items() if applies]


def side_word(result: RebalanceResult) -> str:
    return "group" if result.before.sides.groupings else "class"


def was_tuned(result: RebalanceResult) -> bool:
    return any(own.strength for own in result.choice.candidates)


def where(result: RebalanceResult) -> str:
    """The rows that judged the candidates."""
    return "on held-out rows" if was_tuned(result) else "on this table"


def method_text(candidate: Candidate) -> str:
    if not candidate.strength:
        return "threshold alone"
    moved = candidate.shift.any() and not candidate.trees
    return f"{candidate.method} {candidate.strength}" + (" + threshold" if moved else "")


def recall_fall(result: RebalanceResult, score: Evaluation) -> float:
    """The most that any class's recall falls."""
    return max(0.0, float(np.max(result.choice.baseline.recall - score.recall)))


def score_record(score: Evaluation) -> Record:
    return {**score.standing._asdict(), "accuracy": score.accuracy, "recall": score.recall.tolist()}


def candidate_records(result: RebalanceResult) -> list[Record]:
    pairs = zip(result.choice.candidates, result.choice.obstacles, strict=True)
    return [
        {
            "number": number,
            "method": own.method if own.strength else "threshold",
            "strength": own.strength,
            "shift": own.shift.tolist(),
            **score_record(own.held_out),
            "recall_fall": recall_fall(result, own.held_out),
            "obstacle": obstacle and obstacle.text,
        }
        for number, (own, obstacle) in enumerate(pairs, 1)
    ]


def worth_showing(result: RebalanceResult) -> list[int]:
    """The positions of the chosen candidate, the best threshold, and the best for each cost."""
    choice, goal = result.choice, result.options.goal
    scores = [own.held_out for own in choice.candidates]
    merits = [merit(own, goal) for own in scores]
    shown = set() if choice.chosen is None else {choice.chosen}
    for costs in ([recall_fall(result, own) for own in scores], [-own.accuracy for own in scores]):
        best = merit(choice.baseline, goal)
        for _, _, k in sorted(zip(costs, np.negative(merits), range(len(costs)), strict=True)):
            if merits[k] >= best + _WORTH_A_LINE:
                best = merits[k]
                shown.add(k)
    if untuned := [k for k, own in enumerate(choice.candidates) if not own.strength]:
        shown.add(max(untuned, key=lambda k: (choice.obstacles[k] is None, merits[k])))
    return sorted(shown, key=merits.__getitem__)


def tradeoff_table(result: RebalanceResult) -> TextTable:
    choice = result.choice

    def cells(score: Evaluation) -> list[str]:
        weakest, gap = score.standing.weakest, 100 * score.standing.gap
        fall = 100 * recall_fall(result, score)
        return [_percent(weakest), f"{gap:.1f}", _percent(score.accuracy), f"{fall:.1f}"]

    lines = [["", "your model", *cells(choice.baseline)[:-1], "", ""]]
    for k in worth_showing(result):
        own, obstacle = choice.candidates[k], choice.obstacles[k]
        state = "chosen" if k == choice.chosen else f"no: {obstacle.guard}" if obstacle else ""
        lines.append([str(k + 1), method_text(own), *cells(own.held_out), state])
    return TextTable(
        ("No.", "Method", "Weakest", "Gap", "Accuracy", "Recall falls", ""), lines, "><>>>><"
    )


def draw_tradeoff(result: RebalanceResult, figure: "Figure") -> None:
    """Two panels: what the goal gains against accuracy, and against the fall in recall."""
    choice, word, by_gap = result.choice, side_word(result), result.options.goal == "gap"
    scores = [*(own.held_out for own in choice.candidates), choice.baseline]
    heights = 100 * np.array([s.standing.gap if by_gap else s.standing.weakest for s in scores])
    across = {
        "Accuracy without noise, %": [own.accuracy for own in scores],
        "Largest fall in a class's recall, points": [recall_fall(result, own) for own in scores],
    }
    # Candidates that gain nothing, at a far higher cost than any that does, would crush the scale.
    shown = worth_showing(result)
    most = max(recall_fall(result, scores[k]) for k in (-1, *shown)) + 0.05
    kinds: dict[tuple[str, str, str], list[int]] = {}
    for k, (own, obstacle) in enumerate(zip(choice.candidates, choice.obstacles, strict=True)):
        method, marker = ("Tuned", "o") if own.strength else ("Threshold alone", "^")
        state, colour = (", fails a guard", _FAILS) if obstacle else ("", _PASSES)
        if recall_fall(result, own.held_out) <= most:
            kinds.setdefault((method + state, marker, colour), []).append(k)

    figure.set_size_inches(10, 4.8)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (title, shares) in zip(panels, across.items(), strict=True):
        places = 100 * np.array(shares)
        for (label, marker, colour), members in sorted(kinds.items()):
            axes.plot(places[members], heights[members], marker, color=colour, label=label)
        axes.plot(places[-1], heights[-1], "s", color="black", label="Your model")
        if choice.chosen is not None:
            place = places[choice.chosen], heights[choice.chosen]
            axes.plot(*place, "o", ms=14, mfc="none", color=_CHOSEN, label="Chosen")
        for k in shown:
            place = places[k], heights[k]
            axes.annotate(str(k + 1), place, xytext=(5, 5), textcoords="offset points", size=9)
        axes.set_xlabel(title)
    allowance = 100 * result.options.recall_allowance
    panels[1].axvline(allowance, color=_CHOSEN, linestyle=":", label="Recall allowance")
    aim = f"{word.capitalize()} gap, points" if by_gap else f"Weakest {word}, % with no break found"
    panels[0].set_ylabel(aim)
    figure.suptitle(f"What the candidates gain and cost {where(result)}")
    legend = panels[1].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
