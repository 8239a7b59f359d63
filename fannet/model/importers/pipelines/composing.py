"""Writes one graph for a classifier that is made of others, or that skl2onnx exports badly.

A `method` names the scores that are wanted of a classifier, in float32:

- "predict_proba": [rows, classes].
- "decision_function": [rows, classes], but with two classes [rows, 1], positive for the second.
- "predict": [rows, classes], the votes of a classifier that has nothing else to decide by.

`Composer.scores` writes those of any supported estimator, whole pipelines included. So a wrapper
is one entry of `WRAPPERS`, which asks for its members' scores and need not know what they are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.compose import ColumnTransformer

from fannet.errors import InputError
from fannet.model.importers.pipelines import classifiers, converters, preprocessing, thresholds
from fannet.model.importers.pipelines.supported import checked_role, flatten
from fannet.model.importers.pipelines.trees import fitting, float64
from fannet.model.importers.pipelines.writer import Writer

Source = list[int] | str
"""What an estimator reads: these columns of the table, or a computed tensor."""

StandIn = Callable[[Any, str], Any]
"""Given a classifier and a method, one with the same scores that skl2onnx exports, or None."""

SHARES = "class_probabilities"
"""The output that holds `predict_proba`."""

_ONE = np.float32(1)


class Composer(Writer):
    """originals: as in `Prepared`, for the table's columns. read: those that some step reads.

    With `in_float64`, the inputs and every `Source` are float64, as thresholds need them.
    Without it, a step with thresholds raises `NeedsFloat64Error`.
    """

    def __init__(self, stand_in: StandIn, in_float64: bool = False) -> None:
        super().__init__()
        self._in_float64 = in_float64
        self._sparse = self._float32_codes = False  # Whether any transformer has given such.
        self.originals: dict[int, dict[str, Any]] = {}
        self.read: set[int] = set()
        self._numeric: set[int] = set()
        self._stand_in = stand_in

    def scores(self, estimator: Any, source: Source, method: str) -> str:
        *transformers, final = flatten(estimator)
        return self.final_scores(final, self.transformed(transformers, source), method)

    def final_scores(self, final: Any, source: Source, method: str) -> str:
        checked_role(final, "linear", "classifier")
        name = type(final).__name__
        if not hasattr(final, method):
            raise InputError(f"{name} has no {method}.")
        if name in WRAPPERS and not _is_linear(final):
            return WRAPPERS[name](self, final, source, method)
        x = self.matrix(source)
        if fitting.is_trees(final):
            return self._trees(final, x, method)
        if self._in_float64:
            x = self.narrow(x)
        if name in WRITTEN:
            return WRITTEN[name](self, final, x, method)
        if (stand_in := self._stand_in(final, method)) is None:
            raise InputError(
                f"the probabilities of {name} cannot be exported exactly with these parameters. "
                "Use LogisticRegression in its place, or wrap it in CalibratedClassifierCV."
            )
        inputs = [("input", FloatTensorType([None, final.n_features_in_]))]
        scores = self.embed(converters.convert([stand_in], inputs, method), [x])[1]
        if len(final.classes_) > 2:
            return scores
        second = self.pick(scores, [1])
        return second if method == "decision_function" else self.both(second)

    def _trees(self, final: Any, x: str, method: str) -> str:
        name = type(final).__name__
        if not self._in_float64:
            raise converters.NeedsFloat64Error(f"{name} is not supported in this place.")
        model, raw = fitting.stand_in(final), method == "decision_function"
        if model.categories or (self._sparse and (model.absent_is_missing or model.dense_zero)):
            raise InputError(
                f"as a member of another classifier, {name} is not supported on sparse codes or "
                "with categories of its own. Put an encoder first that gives a dense array."
            )
        scores = thresholds.write_sums(self, model, x, 1.0 if raw else model.logit_factor)
        if raw:
            return scores
        binary = len(model.base) == 1
        if model.link == "logits":
            scores = self.add("Sigmoid", scores) if binary else self.add("Softmax", scores, axis=1)
        return self.both(scores) if binary else scores

    def vote(self, estimator: Any, source: Source) -> str:
        """[rows, classes]: a 1 for the label that `predict` gives, and 0 for the others."""
        method, classes = deciding_method(estimator), len(estimator.classes_)
        scores = self._for_each_class(self.scores(estimator, source, method), method, classes)
        return thresholds.write_winner(self, scores, classes)

    def _for_each_class(self, scores: str, method: str, classes: int) -> str:
        if classes == 2 and method == "decision_function":
            return self.join([self.add("Neg", scores), scores])
        return scores

    def as_source(self, scores: str) -> str:
        """Float32 `scores`, in the type that an estimator of this graph reads."""
        return self.wide(scores) if self._in_float64 else scores

    def both(self, second: str) -> str:
        """The probabilities of two classes, from that of the second."""
        return self.join([self.add("Sub", _ONE, second), second])

    def matrix(self, source: Source) -> str:
        """The source as one tensor of numbers."""
        if isinstance(source, str):
            return source
        self.read.update(source)
        self._numeric.update(source)
        return self.join([_column(place) for place in source])

    def transformed(self, transformers: list[Any], source: Source) -> Source:
        if not transformers:
            return source
        width = transformers[0].n_features_in_
        real = DoubleTensorType if self._in_float64 else FloatTensorType
        if self._in_float64:
            computed = isinstance(source, str)
            stored = computed and self._sparse, computed and self._float32_codes
            sparse, float32_codes = fitting.storage(transformers, *stored)
            self._sparse |= sparse
            self._float32_codes |= float32_codes
        if isinstance(source, str):
            steps = [*map(preprocessing.exportable, transformers)]
            return self._embed_steps(steps, [("input", real([None, width]))], [source])

        prepared = preprocessing.prepare(transformers)
        for place in set(range(width)) - prepared.dropped:
            self.read.add(source[place])
            if place in prepared.originals:
                self.originals.setdefault(source[place], {}).update(prepared.originals[place])
            else:
                self._numeric.add(source[place])
        kinds = [
            StringTensorType if place in prepared.originals else real for place in range(width)
        ]
        given = [_column(place) for place in source]
        inputs = [(_column(place), kind([None, 1])) for place, kind in enumerate(kinds)]
        if not isinstance(transformers[0], ColumnTransformer):
            given, inputs = [self.join(given)], [("input", kinds[0]([None, width]))]
        return self._embed_steps(prepared.transformers, inputs, given)

    def _embed_steps(self, steps: list[Any], inputs: list[Any], given: list[str]) -> str:
        model = converters.convert(
            steps, inputs, None, float64.CONVERTERS if self._in_float64 else {}
        )
        return self.as_source(self.embed(model, given)[0])

    def finish(
        self, scores: str, method: str, classes: int, width: int, text: set[int]
    ) -> onnx.ModelProto:
        """The model whose label is the highest of `scores`. `text` columns are fed as text."""
        if clashes := self._numeric & self.originals.keys():
            raise InputError(
                f"one member encodes column {min(clashes) + 1} as a category, and another reads "
                "it as a number. Give the model two copies of it."
            )
        scores = self._for_each_class(scores, method, classes)
        shown = SHARES if method == "predict_proba" else "scores"
        outputs = {
            "label": (self.add("ArgMax", scores, axis=1, keepdims=0), TensorProto.INT64, []),
            shown: (scores, TensorProto.FLOAT, [classes]),
        }
        if classes == 2:  # This still shows the score once a threshold has left the first out.
            outputs["second"] = (self.pick(scores, [1]), TensorProto.FLOAT, [1])
        if method == "predict":  # The estimator shows no votes to compare them with.
            outputs = {"label": outputs["label"]}
        real = TensorProto.DOUBLE if self._in_float64 else TensorProto.FLOAT
        if text:
            kinds = [TensorProto.STRING if j in text else real for j in range(width)]
            inputs = [
                helper.make_tensor_value_info(_column(place), kind, [None, 1])
                for place, kind in enumerate(kinds)
            ]
        else:
            inputs = [helper.make_tensor_value_info("input", real, [None, width])]
            columns = [_column(place) for place in range(width)]
            split = helper.make_node("Split", ["input"], columns, axis=1, num_outputs=width)
            self.nodes.insert(0, split)
        return self.model(inputs, outputs)


def _column(place: int) -> str:
    return f"column{place}"


def _votes_in_pairs(final: Any) -> bool:
    return hasattr(final, "support_vectors_") and len(final.classes_) > 2


def _is_linear(final: Any) -> bool:
    parts = final.estimators_ if type(final).__name__ == "OneVsRestClassifier" else [final]
    return all(
        checked_role(part) == "linear"
        and getattr(part, "kernel", "linear") == "linear"
        and not _votes_in_pairs(part)
        for part in parts
    )


def is_composed(final: Any, threshold_on: str | None) -> bool:
    """Whether `Composer` exports this classifier, given the method that a threshold cuts."""
    if hasattr(final, "support_vectors_") and threshold_on == "predict_proba":
        return True
    return type(final).__name__ in WRAPPERS | WRITTEN and not _is_linear(final)


def deciding_method(estimator: Any) -> str:
    """The method whose highest score is the label that `predict` gives."""
    final = flatten(estimator)[-1]
    name = type(final).__name__
    if name == "StackingClassifier":
        return deciding_method(final.final_estimator_)
    if name == "OneVsRestClassifier":
        return _first_method(final, "decision_function", "predict_proba")
    if _votes_in_pairs(final):
        return "decision_function" if final.break_ties else "predict"
    if getattr(final, "voting", None) == "hard":
        return "predict"
    if checked_role(final) != "linear":
        return "predict_proba"
    logistic = name.startswith("LogisticRegression")
    return "predict_proba" if logistic and len(final.classes_) == 2 else "decision_function"


def _first_method(estimator: Any, *methods: str) -> str:
    return next((method for method in methods if hasattr(estimator, method)), methods[-1])


def _member_scores(graph: Composer, whole: Any, member: Any, source: Source, method: str) -> str:
    if len(member.classes_) != len(whole.classes_):
        raise InputError(
            f"a member of the {type(whole).__name__} was fitted without one of the classes. "
            "Give each member rows of every class."
        )
    return (
        graph.vote(member, source) if method == "predict" else graph.scores(member, source, method)
    )


def average(graph: Composer, parts: list[str], weights: Any, classes: int, method: str) -> str:
    """The weighted mean of several members' scores. With two classes, only the second's count."""
    if len(parts) == 1:
        return parts[0]
    paired = classes == 2 and method == "predict_proba"
    if paired:
        parts = [graph.pick(part, [1]) for part in parts]
    shares = np.asarray(weights, np.float64) / np.sum(weights)
    matrix = np.kron(shares[:, None], np.eye(classes if classes > 2 else 1))
    mean = graph.add("MatMul", graph.join(parts), matrix.astype(np.float32))
    return graph.both(mean) if paired else mean


def _voting(graph: Composer, voting: Any, source: Source, method: str) -> str:
    parts = [_member_scores(graph, voting, member, source, method) for member in voting.estimators_]
    present = np.array([member != "drop" for _, member in voting.estimators])
    weights = np.ones(len(present)) if voting.weights is None else np.array(voting.weights)
    if method == "predict":
        counting = np.kron(weights[present][:, None], np.eye(len(voting.classes_)))
        return graph.add("MatMul", graph.join(parts), counting.astype(np.float32))
    return average(graph, parts, weights[present], len(voting.classes_), method)


def _bagging(graph: Composer, bagging: Any, source: Source, method: str) -> str:
    parts = []
    for member, features in zip(bagging.estimators_, bagging.estimators_features_, strict=True):
        own: Source = (
            graph.pick(source, features)
            if isinstance(source, str)
            else [source[feature] for feature in features]
        )
        parts.append(
            _member_scores(graph, bagging, member, own, _first_method(member, method, "predict"))
        )
    return average(graph, parts, np.ones(len(parts)), len(bagging.classes_), method)


def _stacking(graph: Composer, stacking: Any, source: Source, method: str) -> str:
    parts = []
    for member, own in zip(stacking.estimators_, stacking.stack_method_, strict=True):
        scores = _member_scores(graph, stacking, member, source, own)
        if own == "predict":
            # A prefit member gives its own labels, which need not count from 0.
            labels = np.asarray(member.classes_, np.float32)
            scores = graph.add("MatMul", scores, labels[:, None])
        elif own == "decision_function":  # The object does not round it to float32.
            scores = graph.inexact(scores)
        paired = own == "predict_proba" and len(stacking.classes_) == 2
        parts.append(graph.as_source(graph.pick(scores, [1]) if paired else scores))
    if stacking.passthrough:
        parts.append(graph.matrix(source))
    return graph.scores(stacking.final_estimator_, graph.join(parts), method)


def _calibrated(graph: Composer, calibrated: Any, source: Source, method: str) -> str:
    classes, parts = len(calibrated.classes_), []
    for fold in calibrated.calibrated_classifiers_:
        own = _first_method(fold.estimator, "decision_function", "predict_proba")
        scores = _member_scores(graph, calibrated, fold.estimator, source, own)
        if classes == 2 and own == "predict_proba":
            scores = graph.pick(scores, [1])
        shares = CALIBRATIONS[calibrated.method](graph, fold.calibrators, scores)
        if classes == 2:
            parts.append(graph.both(shares))
        else:
            if calibrated.method == "isotonic":  # Shares that are all 0 count as equal.
                shares = graph.add("Add", shares, np.float32(1e-15))
            parts.append(graph.add("Div", shares, graph.add("ReduceSum", shares, np.array([1]))))
    return average(graph, parts, np.ones(len(parts)), classes, method)


def _sigmoid_calibration(graph: Composer, calibrators: list[Any], scores: str) -> str:
    slopes, shifts = np.array([(-own.a_, -own.b_) for own in calibrators], np.float32).T
    return graph.add("Sigmoid", graph.add("Add", graph.add("Mul", scores, slopes), shifts))


def _one_against_rest(graph: Composer, whole: Any, source: Source, method: str) -> str:
    if method != "decision_function":
        raise InputError(
            "OneVsRestClassifier is supported only through its members' decision_function."
        )
    return graph.join([graph.scores(part, source, method) for part in whole.estimators_])


CALIBRATIONS: dict[str, Callable[[Composer, list[Any], str], str]] = {
    "isotonic": thresholds.write_isotonic,
    "sigmoid": _sigmoid_calibration,
}
"""By `method`, what turns a fold's scores [rows, calibrators] into shares."""

WRAPPERS: dict[str, Callable[[Composer, Any, Source, str], str]] = {
    "BaggingClassifier": _bagging,
    "CalibratedClassifierCV": _calibrated,
    "OneVsRestClassifier": _one_against_rest,
    "StackingClassifier": _stacking,
    "VotingClassifier": _voting,
}
WRITTEN: dict[str, Callable[[Writer, Any, str, str], str]] = {
    "GaussianNB": classifiers.write_naive_bayes,
    "NuSVC": classifiers.write_support_vectors,
    "QuadraticDiscriminantAnalysis": classifiers.write_quadratic,
    "SVC": classifiers.write_support_vectors,
}
