"""`fannet.rebalance`: fine-tune a model until its classes, or groups, are equally robust."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from threadpoolctl import threadpool_limits

from fannet.arrays import Floats, Ints
from fannet.auditing.options import AuditOptions
from fannet.auditing.request import prepare_audit
from fannet.certifying.figures import Figures
from fannet.certifying.tolerance import Progress, Stages, certify_study, every_stage
from fannet.data.reading import TableSource
from fannet.errors import InputError
from fannet.files import check_output, write_file
from fannet.mitigation.rebalancing.choice import Choice, choose, judged_rows, lost_recall
from fannet.mitigation.rebalancing.options import RebalanceOptions
from fannet.mitigation.rebalancing.result import RebalanceResult, Snapshot
from fannet.mitigation.rebalancing.sides import Sides
from fannet.mitigation.rebalancing.tunable import Tunable
from fannet.mitigation.rebalancing.tuning import Plan
from fannet.model.loading import load_model
from fannet.model.saving import describe_estimator, store_names
from fannet.model.scaling import without_scaler
from fannet.study.options import Options
from fannet.study.study import Study

CERTIFYING_SECONDS = 60.0
_ROWS_COMPARED = 2_000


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
    options.require_proofs("rebalance")
    if options.scaler is not None and hasattr(model, "predict"):
        raise InputError("With --scaler, rebalance takes ONNX. Pass fannet.to_onnx(model).")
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
            return Snapshot(own, sides, rows, _certify_rows(own, rows, seconds, progress))

    before = after = snapshot(study, "Certifying your model")
    if found.choice.values is not None:
        after = snapshot(found.study, "Certifying the new model")
        # The checkpoint was chosen on a search for counterexamples. Proofs have the last word.
        if obstacle := _refutation(before, after):
            found, after = _unchanged(study, found.choice, obstacle), before
    if out is not None:
        write_file(out, without_scaler(found.model).SerializeToString(), study.files, public=True)
    return RebalanceResult(
        without_scaler(found.model), options.recall_allowance, found.choice, before, after
    )


def _repair(
    study: Study, sides: Sides, allowance: float, progress: Progress | None = None
) -> _Repair:
    """The tuning and the choice, without the certification before and after."""
    tunable = Tunable(study.model)
    _deliver(tunable, tunable.initial, study)  # finds what cannot be written, before the long work
    with threadpool_limits(1):  # the products are small, and their sums then repeat exactly
        choice = choose(tunable, study, sides, Plan(allowance=allowance), progress)
    if choice.values is None:
        return _unchanged(study, choice, choice.obstacle)
    model, tuned = _deliver(tunable, choice.values, study)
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
    model, _ = _deliver(tunable, tunable.initial, study)
    return _Repair(model, study, replace(choice, values=None, checkpoint=0, obstacle=obstacle))


def _deliver(tunable: Tunable, values: Floats, study: Study) -> tuple[onnx.ModelProto, Study]:
    """The user's model with these weights. It is read back, and checked to be what was tuned."""
    old, options, model = study.model, study.options, tunable.model(values)
    if old.original is not None:
        describe_estimator(model, old, options.threshold is None)
    if old.original is not None or options.classes is not None:
        store_names(model, "class_names", old.classes)
    try:
        new = load_model(model, threshold=options.threshold, classes=old.classes)
    except InputError as error:
        raise InputError(
            f"{old.name}: cannot be tuned, as the result is unreadable: {error}"
        ) from error
    new = replace(new, name=f"{old.name}, rebalanced", named_classes=old.named_classes)

    points = study.region.centre[:_ROWS_COMPARED]
    wanted = tunable.network(values).evaluate(points)
    if new.indicators != old.indicators or not np.allclose(
        new.scorer.evaluate(points), wanted, rtol=0, atol=1e-2 * np.abs(wanted).max()
    ):
        raise InputError(
            f"{old.name}: cannot be tuned, as its weights also serve other parts of the graph. "
            "Export it with constant folding turned on."
        )
    new.check_agreement(points)
    # A fitted object's own cells are not what its export takes.
    inputs = replace(study.inputs, model=new, own={} if old.original else study.inputs.own)
    return model, replace(study, inputs=inputs, predicted=new.predict(inputs.points))


def _certify_rows(study: Study, rows: Ints, seconds: float, progress: Progress | None) -> Figures:
    """The tolerances of `rows`, in `seconds` each. They keep the noise of the whole table."""
    if len(rows) < len(study):
        study = replace(
            study,
            inputs=study.inputs.take(rows),
            region=study.region.take(rows),
            labels=study.labels[rows],
            predicted=study.predicted[rows],
            patients=study.patients[rows],
            ids=None,
        )
    options = replace(study.options, timeout=seconds)
    return certify_study(replace(study, options=options), progress).figures
