"""What each candidate of a repair gains and costs, as a table, a plot and JSON."""

from typing import TYPE_CHECKING

import numpy as np

from fannet.mitigation.rebalancing.candidates import Candidate, Score
from fannet.mitigation.rebalancing.guards import merit
from fannet.mitigation.rebalancing.result import RebalanceResult
from fannet.report.document import Grid
from fannet.reported import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PASSES, _FAILS, _CHOSEN = "#0072b2", "#999999", "#d55e00"
_WORTH_A_LINE = 0.01  # the least that a costlier candidate must gain, to be shown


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
    return f"tuning {candidate.strength}" + (" + threshold" if candidate.shift.any() else "")


def recall_fall(result: RebalanceResult, score: Score) -> float:
    """The most that any class's recall falls."""
    return max(0.0, float(np.max(result.choice.baseline.recall - score.recall)))


def score_record(score: Score) -> Record:
    return {**score.standing._asdict(), "accuracy": score.accuracy, "recall": score.recall.tolist()}


def candidate_records(result: RebalanceResult) -> list[Record]:
    pairs = zip(result.choice.candidates, result.choice.obstacles, strict=True)
    return [
        {
            "number": number,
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


def tradeoff_grid(result: RebalanceResult) -> Grid:
    choice = result.choice

    def cells(score: Score) -> list[str]:
        weakest, gap = score.standing.weakest, 100 * score.standing.gap
        fall = 100 * recall_fall(result, score)
        return [f"{weakest:.1%}", f"{gap:.1f}", f"{score.accuracy:.1%}", f"{fall:.1f}"]

    lines = [["", "your model", *cells(choice.baseline)[:-1], "", ""]]
    for k in worth_showing(result):
        own, obstacle = choice.candidates[k], choice.obstacles[k]
        state = "chosen" if k == choice.chosen else f"no: {obstacle.guard}" if obstacle else ""
        lines.append([str(k + 1), method_text(own), *cells(own.held_out), state])
    return Grid(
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
