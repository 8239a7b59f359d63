"""`fannet.audit`: does one class or patient group break sooner than another?"""

from typing import Any

from fannet.auditing.gaps import RISK
from fannet.auditing.groups import class_grouping, compare_in, group_bias
from fannet.auditing.options import AuditOptions
from fannet.auditing.request import Request, prepare_audit
from fannet.auditing.result import AuditResult
from fannet.auditing.searches import kept_labels, sensitivity
from fannet.certifying.result import ToleranceResult
from fannet.certifying.searcher import Searcher
from fannet.certifying.tolerance import Progress, Stages, certifying, check_results, every_stage
from fannet.counting.flips import count_flips, robustness_bias
from fannet.data.reading import TableSource

_QUIET = every_stage()


def audit(
    model: Any, data: TableSource, *, progress: Progress | None = None, **options: Any
) -> AuditResult:
    """Certify every row, count its counterexamples, and compare classes and patient groups.

    Takes all that `fannet.certify` takes, and `group` (a column such as "sex" or "age:50,65", or
    a list of them), `min_group`, `positive`, `counts` and `detector`. `progress` starts again at
    each stage. `out` keeps the journal; `fannet.write_report` adds the report's files.

        result = fannet.audit("model.onnx", "test.csv", group=["sex", "age:65"], at=5)
        print(result.verdict)
        result.class_gap.widest(), result.bias.b_r.value, result.require_gap(0.1)
    """
    request = prepare_audit(model, data, AuditOptions.of(**options))
    check_results(request.study, request.options, ())
    return run_audit(request, every_stage(progress))


def run_audit(request: Request, stages: Stages = _QUIET) -> AuditResult:
    with certifying(request.study, request.options, stages) as (certified, searcher):
        return finish_audit(request, certified, stages, searcher)


def finish_audit(
    request: Request,
    certified: ToleranceResult,
    stages: Stages = _QUIET,
    searcher: Searcher | None = None,
) -> AuditResult:
    """The rest of an audit, from the tolerances of `request.study`, however they were found."""
    study, options, figures = request.study, request.options, certified.figures
    with stages("Counting", "rows") as progress:
        flips = count_flips(study, certified.outcomes, method=options.counts, progress=progress)
    bias = robustness_bias(study, certified.outcomes, flips, detector=options.detector)

    searcher = searcher or Searcher.local(study)
    with stages("Trying each feature alone", "searches") as progress:
        alone = sensitivity(certified, searcher, progress)
    groups, kept = [], None
    if request.groupings:
        with stages("Certifying wrong answers", "rows") as progress:
            kept = kept_labels(certified, searcher, progress)
        # The groupings share the risk, so that asking for more does not find more by chance.
        risk = RISK / len(request.groupings)
        groups = [
            group_bias(study, figures, kept, grouping, request.positives, risk)
            for grouping in request.groupings
        ]
    return AuditResult(
        certification=certified,
        flips=flips,
        bias=bias,
        class_gap=compare_in(study, figures, class_grouping(study)),
        groups=tuple(groups),
        kept=kept,
        sensitivity=alone,
        min_group=options.min_group or 1,
    )
