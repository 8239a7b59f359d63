"""`fannet.audit`: does one class or patient group break sooner than another?"""

from dataclasses import replace
from typing import Any

import numpy as np

from fannet.arrays import Ints
from fannet.auditing.diagnostic import diagnostic_table
from fannet.auditing.gaps import ALPHA
from fannet.auditing.options import AuditOptions
from fannet.auditing.report.audit import AuditResult
from fannet.auditing.request import Request, prepare_audit
from fannet.auditing.result import class_grouping, gaps_in, group_bias
from fannet.certifying.budget import Budget, Progress, Stages, every_stage
from fannet.certifying.outcomes import Figures, Outcomes, Status
from fannet.certifying.result import ToleranceResult
from fannet.certifying.searcher import Searcher
from fannet.certifying.tolerance import certifying, check_results, refuse_refuted
from fannet.compiled import compile_aside
from fannet.counting import Flips, RobustnessBias, count_flips, robustness_bias
from fannet.counting.run import counting_calls
from fannet.data.reading import TableSource
from fannet.regions.region import Region

_CELLS_STACKED = 2**20
_TOLERANCE_SHARE = 0.75  # of the budget: the verdict and the gate rest on the tolerances
_QUIET = every_stage()


def audit(
    model: Any, data: TableSource, *, progress: Progress | None = None, **options: Any
) -> AuditResult:
    """Certify every row, count its counterexamples, and compare classes and patient groups.

    Takes all that `fannet.certify` takes, and `group` (a column such as "sex" or "age:50,65", or
    a list of them), `require` (such as "sensitivity>=80%", or a list), `min_group`, `positive`,
    `about`, `counts` and `detector`. `progress` starts again at each stage. `out` keeps the
    journal; `fannet.write_report` adds the report's files.

        result = fannet.audit("model.onnx", "test.csv", group=["sex", "age:65"], at=5)
        print(result.verdict)
        result.class_gap.widest(), result.bias.b_r.value, result.require("loss<=10%")
    """
    request = prepare_audit(model, data, AuditOptions.of(**options))
    check_results(request.study, request.options, ())
    return run_audit(request, every_stage(progress))


def run_audit(
    request: Request, stages: Stages = _QUIET, budget: Budget | None = None
) -> AuditResult:
    study, options = request.study, request.options
    compile_aside(counting_calls(study, options.counts), options.jobs)
    with certifying(study, options, stages, budget, _TOLERANCE_SHARE) as (certified, searcher):
        return finish_audit(request, certified, stages, searcher)


def finish_audit(
    request: Request,
    certified: ToleranceResult,
    stages: Stages = _QUIET,
    searcher: Searcher | None = None,
) -> AuditResult:
    """The rest of an audit, from the tolerances of `request.study`, however they were found."""
    study, figures = request.study, certified.figures
    searcher = searcher or Searcher.local(study)
    budget, counted = searcher.budget, None
    with budget.until_interrupt():
        counted = _count(request, certified, stages, budget.share(1 / 3))
    # After an interruption, counting again takes only the fewest samples.
    flips, bias = counted or _count(request, certified, stages, budget)

    with stages("Finding the worst case", "classes"):
        performance = diagnostic_table(
            certified, request.groupings, request.positives, searcher.sharing(1 / 4)
        )
    with stages("Trying each feature alone", "searches") as progress:
        alone = sensitivity(certified, searcher.sharing(0.5 if request.groupings else 1), progress)
    groups, kept = [], None
    if request.groupings:
        with stages(f"{study.options.traits.activity} wrong answers", "rows") as progress:
            kept = kept_labels(certified, searcher, progress)
        # The groupings share alpha, so that asking for more does not find more by chance.
        alpha = ALPHA / len(request.groupings)
        groups = [
            group_bias(study, figures, kept, grouping, request.positives, alpha)
            for grouping in request.groupings
        ]
    return AuditResult(
        options=request.options,
        certification=replace(certified, unfinished=budget.interrupted),
        flips=flips,
        bias=bias,
        class_gap=gaps_in(study, figures, class_grouping(study)),
        groups=tuple(groups),
        kept=kept,
        sensitivity=alone,
        performance=performance,
        about=request.about,
    )


def _count(
    request: Request, certified: ToleranceResult, stages: Stages, budget: Budget
) -> tuple[Flips, RobustnessBias]:
    study, options, outcomes = request.study, request.options, certified.outcomes
    with stages("Counting", "rows") as progress:
        flips = count_flips(
            study, outcomes, method=options.counts, progress=progress, budget=budget
        )
        return flips, robustness_bias(study, outcomes, flips, detector=options.detector)


def kept_labels(
    result: ToleranceResult, searcher: Searcher, progress: Progress | None = None
) -> Figures:
    """How far every row keeps the label that the model gives it, even where that is wrong."""
    study, figures = result.study, result.figures
    proven, possible = figures.proven.copy(), figures.possible.copy()
    wrong = np.flatnonzero(~study.correct)
    proven[wrong], possible[wrong] = _search(
        searcher, study.region, study.predicted, wrong, progress
    )
    return Figures(proven, possible, figures.top)


def sensitivity(
    result: ToleranceResult, searcher: Searcher, progress: Progress | None = None
) -> dict[str, Figures]:
    """For each noisy feature, the rows' tolerances when it alone is noisy."""
    study, together = result.study, result.figures
    columns, top = np.array(list(study.plan.sizes)), together.top
    if len(columns) == 1:
        return {study.features[0]: together}
    proven = np.tile(np.where(study.correct, top, -1), (len(columns), 1))
    possible = proven.copy()
    # A proof for all features at once covers each alone, unless a shared error cancels in it.
    linked = study.region.linked[columns, np.newaxis]
    covered = np.where(linked, np.minimum(together.proven, 0), together.proven)
    rows, features = np.nonzero((study.correct & (covered < top)).T & ~study.frozen)
    size = max(1, _CELLS_STACKED // study.region.centre.shape[1])
    for start in range(0, len(rows), size):
        own, moving = rows[start : start + size], features[start : start + size]
        region = _one_feature_each(study.region, own, columns[moving])
        proven[moving, own], possible[moving, own] = _search(
            searcher.sharing(len(own) / (len(rows) - start)),
            region,
            study.labels[own],
            np.arange(len(own)),
            progress if len(rows) <= size else _part_of(progress, start, len(rows)),
        )
    refuse_refuted(study, np.flatnonzero((possible < covered).any(axis=0)))
    proven = np.maximum(proven, covered)
    return {name: Figures(proven[k], possible[k], top) for k, name in enumerate(study.features)}


def _one_feature_each(region: Region, rows: Ints, columns: Ints) -> Region:
    return region.take(rows).only(np.arange(region.centre.shape[1]) == columns[:, np.newaxis])


def _part_of(progress: Progress | None, before: int, total: int) -> Progress | None:
    """The progress of a batch that comes after `before` searches of `total`."""
    return progress and (lambda done, _: progress(before + done, total))


def _search(
    searcher: Searcher, region: Region, targets: Ints, rows: Ints, progress: Progress | None
) -> tuple[Ints, Ints]:
    """The proven levels of `rows`, and their highest with no known counterexample."""
    count, inputs = region.centre.shape
    outcomes = Outcomes.blank(np.arange(count), inputs, Status.TIMEOUT, 0)
    searcher.collect(region, targets, rows, outcomes, progress, points=False)
    return outcomes.proven[rows], outcomes.possible(region.top)[rows]
