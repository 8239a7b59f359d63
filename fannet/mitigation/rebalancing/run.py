"""`fannet.rebalance`: fine-tune a model until its classes, or groups, are equally robust."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from threadpoolctl import threadpool_limits

from fannet.auditing.options import AuditOptions
from fannet.auditing.request import prepare_audit
from fannet.certifying.tolerance import Progress, Stages, every_stage
from fannet.data.reading import TableSource
from fannet.files import check_output, write_file
from fannet.mitigation.rebalancing.certifying import certify_rows
from fannet.mitigation.rebalancing.choice import Choice, choose, judged_rows, lost_recall
from fannet.mitigation.rebalancing.delivery import deliver
from fannet.mitigation.rebalancing.options import RebalanceOptions
from fannet.mitigation.rebalancing.result import RebalanceResult, Snapshot
from fannet.mitigation.rebalancing.sides import Sides
from fannet.mitigation.rebalancing.tunable import Tunable
from fannet.mitigation.rebalancing.tuning import Plan
from fannet.study.options import Options
from fannet.study.study import Study

CERTIFYING_SECONDS = 60.0


class _Repair(NamedTuple):
    """The model to hand back, and its `study`. They are the user's own if nothing was better."""

    model: onnx.ModelProto
    study: Study
    choice: Choice


def rebalance(
    model: Any,
    data: TableSource,
    *,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> RebalanceResult:
    """Fine-tune `model` on its training table `data`, and write the result to `out`, if given.

    `model`, `data` and the keywords are as for `fannet.certify`. `group` names the patient groups
    to make equally robust in place of the classes, and `recall_allowance` is how far any class's
    recall may fall. If nothing is better, `result.improved` is False and the weights are the old.

        result = fannet.rebalance("models/iris/model.onnx", "models/iris/train.csv")
        result.improved, result.before.standing, result.after.standing, result.model
    """
    path = None if out is None else Path(out).expanduser()
    return rebalance_table(model, data, RebalanceOptions.of(**options), path, every_stage(progress))


def rebalance_table(
    model: Any,
    data: TableSource,
    options: RebalanceOptions,
    out: Path | None,
    stages: Stages,
) -> RebalanceResult:
    shared = {name: getattr(options, name) for name in Options.__dataclass_fields__}
    request = prepare_audit(model, data, AuditOptions(**shared, group=options.group))
    study, sides = request.study, Sides.of(request.study, *request.groupings)
    if out is not None:
        check_output(out, study.files)
    with stages("Tuning", "rounds") as progress:
        found = _repair(study, sides, options.recall_allowance, progress)

    rows = judged_rows(study, sides)
    seconds = options.timeout or CERTIFYING_SECONDS / len(rows)

    def snapshot(own: Study, doing: str) -> Snapshot:
        with stages(doing, "rows") as progress:
            return Snapshot(own, sides, rows, certify_rows(own, rows, seconds, progress))

    before = after = snapshot(study, "Certifying your model")
    if found.choice.values is not None:
        after = snapshot(found.study, "Certifying the new model")
        # The checkpoint was chosen on a search for counterexamples. Proofs have the last word.
        if obstacle := _refutation(before, after):
            found, after = _unchanged(study, found.choice, obstacle), before
    if out is not None:
        write_file(out, found.model.SerializeToString(), study.files, public=True)
    return RebalanceResult(found.model, options.recall_allowance, found.choice, before, after)


def _repair(
    study: Study, sides: Sides, allowance: float, progress: Progress | None = None
) -> _Repair:
    """The tuning and the choice, without the certification before and after."""
    tunable = Tunable(study.model)
    deliver(tunable, tunable.initial, study)  # finds what cannot be written, before the long work
    with threadpool_limits(1):  # the products are small, and their sums then repeat exactly
        choice = choose(tunable, study, sides, Plan(allowance=allowance), progress)
    if choice.values is None:
        return _unchanged(study, choice, choice.obstacle)
    model, tuned = deliver(tunable, choice.values, study)
    # The choice saw labels over the reals. The promise is about onnxruntime's.
    lost = np.bincount(study.labels, study.correct.astype(int) - tuned.correct)
    if obstacle := lost_recall(study, lost, allowance * np.bincount(study.labels)):
        return _unchanged(study, choice, f"{obstacle} in onnxruntime")
    return _Repair(model, tuned, choice)


def _refutation(before: Snapshot, after: Snapshot) -> str | None:
    if after.at_best.weakest < before.standing.weakest:
        return "is proven to lower the weakest side's certified accuracy"
    return "is proven to widen the gap" if after.gap[0] > before.gap[1] else None


def _unchanged(study: Study, choice: Choice, obstacle: str | None) -> _Repair:
    tunable = Tunable(study.model)
    model, _ = deliver(tunable, tunable.initial, study)
    return _Repair(model, study, replace(choice, values=None, checkpoint=0, obstacle=obstacle))
