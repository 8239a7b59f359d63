"""The model that a repair hands back, and the study of it on the same rows."""

from dataclasses import replace

import numpy as np
import onnx

from fannet.arrays import Floats
from fannet.errors import InputError
from fannet.mitigation.rebalancing.tunable import Tunable
from fannet.model.loading import load_model
from fannet.model.saving import describe_estimator, store_names
from fannet.study.study import Study

_ROWS_COMPARED = 2_000


def deliver(tunable: Tunable, values: Floats, study: Study) -> tuple[onnx.ModelProto, Study]:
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
