"""Repeating methods under both protocols, and the tables, plot and claims made of the trials."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fannet.arrays import Floats
from fannet.data.names import listed
from fannet.experiments.datasets import Split
from fannet.experiments.measures import Measures, finite, mean, mean_interval, measure, spread_text
from fannet.experiments.protocols import PROTOCOLS, Design, Method, Trial, run_repeat
from fannet.experiments.result import Claim, Result, Table
from fannet.experiments.runner import run_trials
from fannet.experiments.settings import Settings
from fannet.report.document import Grid
from fannet.report.plots import box_plots

REPEATS = 10
GIVEN = "model.onnx"

Published = Mapping[str, tuple[float, ...]]
"""The paper's B_R for a method: its mean, and its standard deviation if it has one."""

MEASURE_HEADERS = ("b_r_replay", "b_r", "Accuracy %", "Tolerance %", "Class gap %")
_TITLES = {
    "paper": "Paper protocol: networks are chosen, and bias is detected, on the test rows",
    "clean": "Clean protocol: the test rows serve only for these figures",
}


def measure_cells(found: Sequence[Measures]) -> list[str]:
    """The cells under `MEASURE_HEADERS`."""
    replay, b_r, accuracy, tolerance, gap, _ = zip(*found, strict=True)
    shares = spread_text(accuracy, 1, 100), spread_text(tolerance, 1), spread_text(gap, 1, 100)
    return [spread_text(replay, 2), spread_text(b_r, 3), *shares]


@dataclass(frozen=True)
class Trials:
    """One protocol's trials by method, one for each repeat; None where it was not suited.

    given: the figures of the network that came with the data, where this protocol uses it.
    """

    protocol: str
    by_method: dict[str, list[Trial | None]]
    given: Measures | None

    def of(self, method: str) -> list[Trial]:
        return [trial for trial in self.by_method[method] if trial is not None]

    def bias(self, method: str) -> Floats:
        """Each repeat's `b_r_replay`."""
        return np.array([t.measures.b_r_replay if t else math.nan for t in self.by_method[method]])

    def claim(self, statement: str, holds: bool | None, evidence: str) -> Claim:
        return Claim(statement, holds, evidence, self.protocol)

    def lower(self, statement: str, method: str, rivals: Sequence[str]) -> Claim:
        """Whether `method` has a lower B_R than each of `rivals`, repeat by repeat.

        That fails if a mean says otherwise, and holds if every difference's interval is below 0.
        """
        with np.errstate(invalid="ignore"):
            gaps = {rival: finite(self.bias(method) - self.bias(rival)) for rival in rivals}
        if not (gaps := {rival: gap for rival, gap in gaps.items() if len(gap)}):
            return self.claim(statement, None, "There are no figures to compare.")
        against = [rival for rival, gap in gaps.items() if gap.mean() >= 0]
        rival = max(
            against or gaps, key=lambda r: gaps[r].mean() if against else mean_interval(gaps[r])[1]
        )
        low, high = mean_interval(gaps[rival])
        interval = f" (95% interval {low:+.2f} to {high:+.2f})" if high < math.inf else ""
        evidence = f"{method} minus {rival}: {gaps[rival].mean():+.2f}{interval}."
        return self.claim(statement, False if against else high < 0 or None, evidence)

    def table(self, name: str, published: Published) -> Table:
        def in_paper(method: str) -> str:
            figures = zip(published.get(method, ()), (4, 2), strict=False)
            return " ± ".join(f"{value:.{places}f}" for value, places in figures)

        lines = [[GIVEN, in_paper("Original"), *measure_cells([self.given])]] if self.given else []
        for method, repeats in self.by_method.items():
            found = [trial.measures for trial in self.of(method)]
            cells = measure_cells(found) if found else ["not suited", "", "", "", ""]
            lines.append([method + "*" * (0 < len(found) < len(repeats)), in_paper(method), *cells])
        grid = Grid(("Method", "Paper's B_R", *MEASURE_HEADERS), lines, "<>>>>>>")
        return Table(f"{name}_{self.protocol}", _TITLES[self.protocol], grid)

    def remarks(self) -> list[str]:
        """Where the trials fell short of the protocol."""
        faults: dict[str, Callable[[Trial | None], bool]] = {
            "no try passed and the best on the test rows was taken": lambda t: bool(t and t.capped),
            "the method was not suited to the rows": lambda t: t is None,
            "validation never passed": lambda t: t is not None and t.validated is False,
        }
        found = []
        for fault, has in faults.items():
            counts = {method: sum(map(has, own)) for method, own in self.by_method.items()}
            if where := listed(f"{method} ({count})" for method, count in counts.items() if count):
                found.append(f"Repeats of the {self.protocol} protocol in which {fault}: {where}.")
        return found

    def to_dict(self) -> dict[str, Any]:
        def record(trial: Trial) -> dict[str, Any]:
            rest = trial._asdict()
            return rest.pop("measures")._asdict() | rest

        methods = {name: [t and record(t) for t in own] for name, own in self.by_method.items()}
        means = {method: mean(self.bias(method)) for method in methods}
        return {"given": self.given and self.given._asdict(), "means": means, "trials": methods}


def compare(
    name: str,
    title: str,
    settings: Settings,
    *,
    split: Split,
    design: Design,
    methods: Mapping[str, Method],
    published: Published,
    claims: Callable[[Trials], list[Claim]],
    notes: Sequence[str] = (),
) -> Result:
    """Run `methods` and the original rows under each protocol, with the same seeds."""
    seeds, exact = settings.seeds(REPEATS), settings.exact
    given = measure(split.model, split.test, settings.seed, exact) if split.model else None
    tasks = [(split, design, methods, own, seed, exact) for seed in seeds for own in PROTOCOLS]
    repeats, protocols = run_trials(run_repeat, tasks, settings.jobs), []
    for k, protocol in enumerate(PROTOCOLS):
        own = repeats[k :: len(PROTOCOLS)]
        by_method = {method: [repeat[method] for repeat in own] for method in own[0]}
        protocols.append(Trials(protocol, by_method, given if protocol == "paper" else None))
    panels = {
        f"{own.protocol.capitalize()} protocol": {m: finite(own.bias(m)) for m in own.by_method}
        for own in protocols
    }
    marks = {method: figures[0] for method, figures in published.items()}
    counts = {trial.measures.counts for own in repeats for trial in own.values() if trial}
    remarks = [remark for own in protocols for remark in own.remarks()]
    return Result(
        name=name,
        title=title,
        settings=settings,
        seeds=seeds,
        tables=[own.table(name, published) for own in protocols],
        claims=[claim for own in protocols for claim in claims(own)],
        notes=[*_method(split, design, len(seeds), counts), *notes, *remarks],
        plots={name: partial(box_plots, panels, marks, "Robustness bias, b_r_replay")},
        figures={"published": published, **{own.protocol: own.to_dict() for own in protocols}},
        inputs=split.files,
    )


def _method(split: Split, design: Design, repeats: int, counts: set[str]) -> list[str]:
    counting = "counted exactly" if counts == {"exact"} else "counted or sampled (see --exact)"
    return [
        f"Rows: {split.source}; {len(split.train)} for training and {len(split.test)} for testing.",
        f"Figures are the mean ± standard deviation over repeats ({repeats}), on the test rows, at "
        "1% to 40% of each value. A * marks a mean that leaves out repeats with no finite figure.",
        f"b_r_replay is the paper's measure, and is sampled. b_r is over all noise, {counting}. "
        "The class gap is in certified accuracy, averaged over the levels.",
        f"The paper protocol trains up to {design.tries:,} times, until accuracy is above "
        f"{design.train_accuracy:.0%} on training rows and {design.test_accuracy:.0%} on test "
        "rows. The clean one trains once, and detects bias on the training rows.",
        "A claim of lower bias holds if the 95% interval of the paired difference is below 0, does "
        "not hold if the mean is not, and is otherwise not settled.",
    ]
