"""Exports a fitted scikit-learn classifier, with what skl2onnx would drop or get wrong."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import pandas as pd
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from fannet.errors import InputError
from fannet.network import converters, original, preprocessing
from fannet.network.classifier import Classifier
from fannet.network.head import Threshold

_OPSETS = {"": 18, "ai.onnx.ml": 2}


@dataclass(frozen=True, eq=False)
class Exported:
    """An estimator as ONNX, and the threshold to read that with."""

    model: onnx.ModelProto
    threshold: Threshold | None
    predictions: original.OwnPredictions
    originals: dict[int, dict[str, Any]]

    def adopt(self, classifier: Classifier) -> Classifier:
        return original.adopt(classifier, self.predictions, self.originals)


def export(estimator: Any, sample: Any, given: Threshold | None) -> Exported:
    """Export in float32. A threshold that is `given` replaces the estimator's own."""
    transformers, final, wrapper = _unwrap(estimator)
    if not is_classifier(final):
        raise InputError(f"{type(final).__name__} is no classifier, and fannet needs one.")
    if not hasattr(final, "classes_"):
        raise InputError("it is not fitted. Call fit first.")
    if np.ndim(final.classes_[0]) or _is_multilabel(final):
        raise InputError("it gives several labels to a row, and fannet needs one.")

    stand_in, method = _stand_in(final)
    threshold = given
    if wrapper is not None and given is None:
        threshold, wanted = _own_threshold(wrapper, final)
        if wanted != method and (wanted == "predict_proba" or stand_in is final):
            raise InputError(
                f"its threshold is on the {wanted} of {type(final).__name__}, which cannot be "
                f"exported exactly. Set response_method={method!r}, and fit it again."
            )
        method = wanted

    prepared = preprocessing.prepare(transformers)
    steps = [(f"step{n}", step) for n, step in enumerate([*prepared.transformers, stand_in])]
    options = (
        {"raw_scores": True} if method == "decision_function" and stand_in is not final else {}
    )
    inputs = _inputs(estimator, (transformers or [final])[0], prepared, sample)
    try:
        with warnings.catch_warnings(action="ignore"):
            model = convert_sklearn(
                Pipeline(steps),
                "estimator",
                inputs,
                target_opset=_OPSETS,
                options={id(stand_in): {"zipmap": False, **options}},
                **converters.CUSTOM,
            )
    except Exception as error:  # The converters raise errors of every kind.
        reason = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise InputError(
            f"skl2onnx cannot export it: {reason}. Apply that step to the table beforehand, or use "
            "scalers, imputers, encoders and PCA before a linear classifier or MLPClassifier."
        ) from error
    cut = (method, given.value) if given else None
    predictions = original.OwnPredictions(estimator, final.classes_.tolist(), {}, cut)
    return Exported(model, threshold, predictions, prepared.originals)


def _unwrap(estimator: Any) -> tuple[list[Any], Any, Any]:
    """The transformers in order, the classifier after them, and any wrapper with a threshold."""
    transformers: list[Any] = []
    wrapper, pending = None, [estimator]
    while True:
        part = pending.pop(0)
        if isinstance(part, FrozenEstimator):
            pending.insert(0, part.estimator)
        elif isinstance(part, Pipeline):
            pending[:0] = [step for _, step in part.steps]
        elif isinstance(part, FixedThresholdClassifier | TunedThresholdClassifierCV):
            wrapper = part if wrapper is None else wrapper
            pending.insert(0, getattr(part, "estimator_", part.estimator))
        elif hasattr(part, "best_estimator_"):
            pending.insert(0, part.best_estimator_)
        elif not pending and isinstance(part, RFE) and hasattr(part, "estimator_"):
            transformers.append(part)
            pending.append(part.estimator_)
        elif not pending:
            return transformers, part, wrapper
        elif not (part is None or isinstance(part, str) or hasattr(part, "fit_resample")):
            transformers.append(part)  # Samplers act in training only.


def _is_multilabel(final: Any) -> bool:
    if isinstance(final, MLPClassifier):
        return final.out_activation_ == "logistic" and final.n_outputs_ > 1
    return bool(getattr(final, "multilabel_", False))


def _stand_in(final: Any) -> tuple[Any, str]:
    """A classifier with the same scores that exports well, and the method that gives those scores.

    Linear classifiers all become a logistic regression, whose export takes the label from the raw
    scores. Some other exports take it from saturating probabilities, or fail.
    """
    count = len(final.classes_)
    if isinstance(final, MLPClassifier):
        final = copy.copy(final)
        final.classes_ = np.arange(count)
        return final, "predict_proba"
    parts = final.estimators_ if isinstance(final, OneVsRestClassifier) else [final]
    voting = hasattr(final, "support_vectors_") and count > 2
    if voting or not all(hasattr(p, "coef_") and hasattr(p, "decision_function") for p in parts):
        return final, "predict_proba" if hasattr(final, "predict_proba") else "decision_function"

    linear = LogisticRegression()
    weights = [p.coef_.toarray() if hasattr(p.coef_, "toarray") else p.coef_ for p in parts]
    linear.coef_ = np.vstack(weights)
    linear.intercept_ = np.zeros(len(linear.coef_)) + np.hstack([p.intercept_ for p in parts])
    linear.classes_, linear.n_features_in_ = np.arange(count), linear.coef_.shape[1]
    multinomial = isinstance(parts[0], LogisticRegression | LinearDiscriminantAnalysis)
    logistic = multinomial or getattr(parts[0], "loss", None) == "log_loss"
    exact = logistic if count == 2 else multinomial and parts == [final]
    return linear, "predict_proba" if exact else "decision_function"


def _own_threshold(wrapper: Any, final: Any) -> tuple[Threshold, str]:
    """A wrapper's threshold as one on the second class, and the method whose result it cuts."""
    method = wrapper.response_method
    if method == "auto":
        method = "predict_proba" if hasattr(final, "predict_proba") else "decision_function"
    source = f"set by the {type(wrapper).__name__}"
    if isinstance(wrapper, FixedThresholdClassifier):
        value, positive = wrapper.threshold, wrapper.pos_label
        if value == "auto":
            value = 0.5 if method == "predict_proba" else 0.0
    elif hasattr(wrapper, "best_threshold_"):
        # No public attribute says which class the scorer took as positive.
        value, positive = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        raise InputError("it is not fitted. Call fit first.")
    if positive is not None and positive == final.classes_[0]:
        source += f", as {value:g} for the first class"
        value = 1 - value if method == "predict_proba" else -value
    return Threshold(float(value), source), method


def _inputs(estimator: Any, first: Any, prepared: preprocessing.Prepared, sample: Any) -> list[Any]:
    """The graph's inputs. Every number is real, since the estimator takes fractions anywhere."""
    count = first.n_features_in_
    if not isinstance(first, ColumnTransformer):
        kind = StringTensorType if prepared.originals else FloatTensorType
        return [("input", kind([None, count]))]
    names = getattr(estimator, "feature_names_in_", range(count))
    numeric = set(sample.select_dtypes("number")) if isinstance(sample, pd.DataFrame) else set()
    text = {*prepared.originals, *(j for j in prepared.dropped if names[j] not in numeric)}
    kinds = [StringTensorType if column in text else FloatTensorType for column in range(count)]
    return [(f"column{column}", kind([None, 1])) for column, kind in enumerate(kinds)]
