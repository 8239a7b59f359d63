"""Graphs for models other than trees, and for votes, stacks and calibrations."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from fannet.errors import InputError
from fannet.importers.fitted import private, thresholds
from fannet.importers.fitted.exporter import (
    Exporter,
    Method,
    Scores,
    StepTable,
    Values,
    first_method,
    package_of,
)
from fannet.importers.fitted.thresholds import write_pairwise_votes
from fannet.importers.fitted.transformers import side_by_side
from fannet.importers.writer import FLOAT32, FLOAT64, INT64, ML, OnnxWriter, Tensor
from fannet.model.original import coarse_probabilities

# Graphs for linear classifiers, networks, kernel machines and Gaussian classifiers.


ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh"}


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix, np.float64)


def write_linear(graph: Exporter, linear: Any, x: Values, method: Method) -> Scores:
    return write_linear_parts(graph, [linear], x, method)


def write_linear_parts(graph: Exporter, parts: list[Any], x: Values, method: Method) -> Scores:
    """One linear classifier, or one for each class against the rest.

    The label comes from the raw scores, since probabilities saturate.
    """
    weights = np.vstack([_dense(part.coef_) for part in parts])
    biases = np.zeros(len(weights)) + np.hstack([part.intercept_ for part in parts])
    factor = _logit_factor(parts) if method == "predict_proba" else 1
    if factor is None:
        loss = f" (loss={parts[0].loss!r})" if hasattr(parts[0], "loss") else ""
        raise InputError(
            f"the probabilities of {type(parts[0]).__name__}{loss} cannot be exported exactly. "
            "Use LogisticRegression, wrap it in CalibratedClassifierCV, or put a threshold on the "
            "raw score with FixedThresholdClassifier(response_method='decision_function')."
        )
    binary = len(weights) == 1
    if binary:
        weights, biases = np.vstack([-weights, weights]), np.hstack([-biases, biases])
    raw = _with_scores(
        graph,
        "LinearClassifier",
        graph.numbers(x),
        classlabels_ints=range(len(biases)),
        coefficients=(factor * weights).ravel().tolist(),
        intercepts=(factor * biases).tolist(),
    )
    if method == "decision_function":
        return Scores(raw, plain=True)
    shares = graph.add("Sigmoid", raw) if binary else graph.add("Softmax", raw, axis=1)
    return Scores(shares, deciding=raw, plain=True)


def linear_method(steps: StepTable, linear: Any) -> Method:
    """Its probabilities give the label too, and say more, where they can be written exactly."""
    return "decision_function" if _logit_factor([linear]) is None else "predict_proba"


def _logit_factor(parts: list[Any]) -> int | None:
    """The multiple of the raw scores whose sigmoid or softmax is `predict_proba`, if any is."""
    first = parts[0]
    if len(parts) > 1:
        return None
    multi_class = getattr(first, "multi_class", None)  # Up to scikit-learn 1.7.
    logistic = isinstance(first, LogisticRegression)
    softmax = logistic or isinstance(first, LinearDiscriminantAnalysis)
    if len(first.classes_) > 2:
        return 1 if softmax and multi_class != "ovr" and first.solver != "liblinear" else None
    if logistic and multi_class == "multinomial":
        return 2  # The softmax of (-d, d) is the sigmoid of 2d.
    return 1 if softmax or getattr(first, "loss", None) == "log_loss" else None


def _with_scores(writer: OnnxWriter, operator: str, x: Tensor, **settings: Any) -> Tensor:
    """The scores of a classifier's operator, whose first output is a label."""
    writer.add(operator, writer.narrow(x), gives=INT64, domain=ML, **settings)
    scores = writer.new_tensor(FLOAT32)
    writer.nodes[-1].output.append(scores)
    return scores


def write_linear_number(graph: Exporter, linear: Any, x: Values) -> Tensor:
    weights = np.atleast_2d(_dense(linear.coef_))
    if len(weights) > 1:
        raise InputError("it gives several numbers to a row, and fannet needs one.")
    return graph.affine(graph.narrow(graph.numbers(x)), weights.T, np.ravel(linear.intercept_))


def write_last_layer(graph: Exporter, network: Any, values: Values) -> Tensor:
    x = graph.narrow(graph.numbers(values))
    *hidden, last = zip(network.coefs_, network.intercepts_, strict=True)
    for weight, bias in hidden:
        x = graph.add(ACTIVATIONS[network.activation], graph.affine(x, weight, bias))
    return graph.affine(x, *last)


def write_network(graph: Exporter, network: Any, values: Values, method: Method) -> Scores:
    logits = write_last_layer(graph, network, values)
    if len(network.classes_) > 2:
        return Scores(graph.add("Softmax", logits, axis=1))
    return Scores(graph.both(graph.add("Sigmoid", logits), method), plain=True)


def write_support_vectors(graph: Exporter, machine: Any, x: Values, method: Method) -> Scores:
    """libsvm computes in float64, whatever it is given."""
    binary = len(machine.classes_) == 2
    if binary and machine.kernel == "linear" and method == "decision_function":
        return write_linear(graph, machine, x, method)
    if not binary:
        values = _kernel_values(graph, machine, graph.wide(graph.numbers(x)))
        return Scores(_one_against_one(graph, machine, values, method))
    margin = write_margin(graph, machine, x)
    if method != "predict_proba":
        return Scores(graph.both(margin, method))
    # Only this operator repeats libsvm's iteration, so it is given the margin as its one input.
    slope, shift = private.platt_sigmoid(machine)
    shares = _with_scores(
        graph,
        "SVMClassifier",
        margin,
        classlabels_ints=[0, 1],
        kernel_type="LINEAR",
        kernel_params=[0.0, 0.0, 0.0],
        support_vectors=[1.0, 0.0],
        vectors_per_class=[1, 1],
        coefficients=[-1.0, 0.0],
        rho=[0.0],
        prob_a=slope,
        prob_b=shift,
    )
    return Scores(shares)


def write_margin(graph: Exporter, machine: Any, x: Values) -> Tensor:
    """The one score of a machine with two classes, or a regressor's number."""
    values = _kernel_values(graph, machine, graph.wide(graph.numbers(x)))
    weights = _dense(machine.coef_ if machine.kernel == "linear" else machine.dual_coef_)
    return graph.narrow(graph.affine(values, weights.T, machine.intercept_))


def support_vectors_method(steps: StepTable, machine: Any) -> Method:
    votes_in_pairs = len(machine.classes_) > 2 and not machine.break_ties
    return "predict" if votes_in_pairs else "decision_function"


def _one_against_one(writer: OnnxWriter, machine: Any, values: Tensor, method: Method) -> Tensor:
    """Each pair of classes votes. `decision_function` adds a squashed sum of the pairs' leads."""
    name, count = type(machine).__name__, len(machine.classes_)
    if method == "predict_proba":
        raise InputError(
            f"the probabilities of {name} are supported with two classes only. "
            "Wrap it in CalibratedClassifierCV, and leave probability=True out."
        )
    if method == "decision_function" and machine.decision_function_shape != "ovr":
        raise InputError(f"{name}(decision_function_shape='ovo') is not supported as a member.")
    pairs, picks = list(combinations(range(count), 2)), np.eye(count)
    if machine.kernel == "linear":
        weights = _dense(machine.coef_)
    else:
        duals, owner = _dense(machine.dual_coef_), np.repeat(range(count), machine.n_support_)
        weights = np.array(
            [(owner == i) * duals[j - 1] + (owner == j) * duals[i] for i, j in pairs]
        )
    leads = writer.narrow(writer.affine(values, weights.T, machine.intercept_))
    votes = write_pairwise_votes(writer, leads, count)
    if method == "predict":
        return votes
    sums = writer.add("MatMul", leads, np.array([picks[i] - picks[j] for i, j in pairs]))
    # `s / (|s| + 1)` is `1 / (1 + relu(-s)) - 1 / (1 + relu(s))`, whose terms are monotone.
    below, above = (
        writer.add("Reciprocal", writer.add("Add", writer.add("Relu", side), 1.0))
        for side in (writer.add("Neg", sums), sums)
    )
    return writer.add("Add", votes, writer.add("Div", writer.add("Sub", below, above), 3.0))


def _kernel_values(writer: OnnxWriter, machine: Any, x: Tensor) -> Tensor:
    if machine.kernel == "linear":
        return x
    support, gamma = _dense(machine.support_vectors_), private.kernel_gamma(machine)
    if machine.kernel == "rbf":
        # A column far from 0 would lose digits. The others' squares are the same in every machine.
        centre = support.mean(axis=0)
        centre[np.abs(centre) <= np.ptp(support, axis=0)] = 0.0
        x, support = writer.add("Sub", x, centre), support - centre
        weight = gamma * np.vstack([2 * support.T, -np.ones_like(support.T)])
        terms = writer.join([x, writer.add("Mul", x, x)])
        return writer.add("Exp", writer.affine(terms, weight, -gamma * (support**2).sum(axis=1)))
    sums = writer.affine(x, gamma * support.T, machine.coef0)
    if machine.kernel == "sigmoid":
        return writer.add("Tanh", sums)
    return writer.add("Pow", sums, float(machine.degree))


def write_naive_bayes(graph: Exporter, bayes: Any, values: Values, method: Method) -> Scores:
    """All classes share one square of each column, so the margin is a sum of single curves."""
    means, precisions = bayes.theta_.astype(np.float64), 1 / bayes.var_.astype(np.float64)
    centre = np.average(means, axis=0, weights=precisions)
    x, means = graph.add("Sub", _as_computed(graph, values, bayes.theta_), centre), means - centre
    weight = np.hstack([means * precisions, -precisions / 2])
    terms = graph.join([x, graph.add("Mul", x, x)])
    exponents = graph.affine(terms, weight.T, -(means**2 * precisions).sum(axis=1) / 2)
    # A model that was fitted on float32 rounds these in that type, so they keep its own order.
    spreads = np.array([np.log(2 * np.pi * own).sum() for own in bayes.var_], np.float64)
    scales = np.log(bayes.class_prior_).astype(np.float64) - spreads / 2
    scores = _from_log_densities(graph, graph.add("Add", exponents, scales), len(means), method)
    # It subtracts the logarithm of the densities' sum, whose rounding grows with their size.
    return scores._replace(coarse=x.dtype == FLOAT32)


def write_quadratic(graph: Exporter, analysis: Any, values: Values, method: Method) -> Scores:
    parts = zip(analysis.means_, analysis.rotations_, analysis.scalings_, strict=True)
    x, densities = _as_computed(graph, values, analysis.means_), []
    for (mean, rotation, variances), prior in zip(parts, analysis.priors_, strict=True):
        centred = graph.add("Sub", x, mean.astype(np.float64))
        whitened = graph.add("MatMul", centred, (rotation * variances**-0.5).astype(np.float64))
        squares = graph.add("Mul", whitened, whitened)
        scale = float(np.log(prior)) - float(np.log(variances).sum()) / 2
        densities.append(graph.affine(squares, np.full((len(variances), 1), -0.5), scale))
    return _from_log_densities(graph, graph.join(densities), len(densities), method)


def _as_computed(graph: Exporter, x: Values, fitted: np.ndarray) -> Tensor:
    """`x` in the type in which a classifier computes with it and with its `fitted` numbers."""
    single = np.result_type(x.dtype, fitted.dtype) == FLOAT32
    return graph.narrow(graph.numbers(x)) if single else graph.wide(graph.numbers(x))


def _from_log_densities(graph: Exporter, logs: Tensor, classes: int, method: Method) -> Scores:
    if method == "decision_function" and classes == 2:
        lead = graph.add("Sub", graph.pick(logs, [1]), graph.pick(logs, [0]))
        return Scores(graph.both(graph.narrow(lead), method))
    logs = graph.narrow(logs)
    return Scores(logs if method == "decision_function" else graph.add("Softmax", logs, axis=1))


# Graphs for classifiers that are made of others: votes, bags, stacks and calibration.
#
# Each asks for its members' scores, and need not know what those members are.


def _member_scores(graph: Exporter, whole: Any, member: Any, x: Values, method: Method) -> Tensor:
    """[rows, classes]. Those of "predict" are a 1 for the member's label, and 0 for the others."""
    if len(member.classes_) != len(whole.classes_):
        raise InputError(
            f"a member of the {type(whole).__name__} was fitted without one of the classes. "
            "Give each member rows of every class."
        )
    if method != "predict":
        scores = graph.scores(member, x, method)
        if scores.coarse:
            raise coarse_probabilities(f"in a {type(whole).__name__}")
        return scores.shown
    scores = graph.scores(member, x, graph.steps.deciding_method(member))
    return thresholds.write_winner(graph, scores.deciding or scores.shown, len(whole.classes_))


def _average(
    graph: Exporter, parts: list[Tensor], weights: Any, classes: int, method: Method
) -> Scores:
    """The weighted mean of several members' scores. With two classes, only the second's count."""
    if len(parts) == 1:
        return Scores(parts[0])
    if classes == 2:
        parts = [graph.pick(part, [1]) for part in parts]
    shares = np.asarray(weights, np.float64) / np.sum(weights)
    matrix = np.kron(shares[:, None], np.eye(classes if classes > 2 else 1))
    mean = graph.add("MatMul", graph.join(parts), matrix)
    return Scores(graph.both(mean, method) if classes == 2 else mean)


def write_voting(graph: Exporter, voting: Any, x: Values, method: Method) -> Scores:
    parts = [_member_scores(graph, voting, member, x, method) for member in voting.estimators_]
    present = np.array([member != "drop" for _, member in voting.estimators])
    weights = np.ones(len(present)) if voting.weights is None else np.array(voting.weights, float)
    if method == "predict":
        counting = np.kron(weights[present][:, None], np.eye(len(voting.classes_)))
        return Scores(graph.add("MatMul", graph.join(parts), counting))
    return _average(graph, parts, weights[present], len(voting.classes_), method)


def voting_method(steps: StepTable, voting: Any) -> Method:
    return "predict" if voting.voting == "hard" else "predict_proba"


def write_bagging(graph: Exporter, bagging: Any, x: Values, method: Method) -> Scores:
    parts = []
    for member, features in zip(bagging.estimators_, bagging.estimators_features_, strict=True):
        own = graph.picked(x.as_array(), features.tolist())
        parts.append(
            _member_scores(graph, bagging, member, own, first_method(member, method, "predict"))
        )
    return _average(graph, parts, np.ones(len(parts)), len(bagging.classes_), method)


def write_stacking(graph: Exporter, stacking: Any, x: Values, method: Method) -> Scores:
    parts, classes = [], len(stacking.classes_)
    for member, own in zip(stacking.estimators_, stacking.stack_method_, strict=True):
        scores = _member_scores(graph, stacking, member, x, own)
        if own == "predict":
            # A prefit member gives its own labels, which need not count from 0.
            scores = graph.add("MatMul", scores, np.asarray(member.classes_, float)[:, None])
        elif classes == 2:
            scores = graph.pick(scores, [1])
        if own == "decision_function":  # The object does not round it to float32.
            scores = graph.inexact(scores)
        parts.append(Values.of(scores, 1 if own == "predict" or classes == 2 else classes, FLOAT64))
    if stacking.passthrough:
        parts.append(x)
    stacked = side_by_side(graph, parts, x.sparse and stacking.passthrough).as_array()
    if x.dtype == FLOAT32 or _only_xgboost(graph, stacking):
        stacked = _perhaps_float32(graph, stacked, stacking.final_estimator_)
    return graph.scores(stacking.final_estimator_, stacked, method)


def _only_xgboost(graph: Exporter, stacking: Any) -> bool:
    """Whether all of a stack may come from XGBoost, whose scores are float32 on any table."""
    return not stacking.passthrough and all(
        any(package_of(step) == "xgboost" for step, _ in graph.steps.walk(member))
        for member in stacking.estimators_
    )


def _perhaps_float32(graph: Exporter, stacked: Values, final: Any) -> Values:
    """A stack is float32 if all its members' scores are, which they do not say. Allow for both."""
    x, steps = graph.numbers(stacked), list(graph.steps.walk(final))
    transforms = any(entry.role == "transformer" for _, entry in steps)
    if transforms and any(entry.compares(step) for step, entry in steps):
        x = graph.inexact(graph.narrow(x))
    return Values.of(x, stacked.width, FLOAT32, stacked.sparse)


def stacking_method(steps: StepTable, stacking: Any) -> Method:
    return steps.deciding_method(stacking.final_estimator_)


def write_calibrated(graph: Exporter, calibrated: Any, x: Values, method: Method) -> Scores:
    classes, parts = len(calibrated.classes_), []
    isotonic = calibrated.method == "isotonic"
    calibrate = thresholds.write_isotonic if isotonic else _write_sigmoids
    for fold in calibrated.calibrated_classifiers_:
        own = first_method(fold.estimator, "decision_function", "predict_proba")
        scores = _member_scores(graph, calibrated, fold.estimator, x, own)
        if classes == 2:
            second = calibrate(graph, fold.calibrators, graph.pick(scores, [1]))
            parts.append(graph.both(second, method))
            continue
        shares = calibrate(graph, fold.calibrators, scores)
        if isotonic:  # Shares that are all 0 count as equal.
            shares = graph.add("Add", shares, 1e-15)
        parts.append(graph.add("Div", shares, graph.add("ReduceSum", shares, np.array([1]))))
    return _average(graph, parts, np.ones(len(parts)), classes, method)


def _write_sigmoids(graph: Exporter, calibrators: list[Any], scores: Tensor) -> Tensor:
    slopes, shifts = np.array([(-own.a_, -own.b_) for own in calibrators], float).T
    return graph.add("Sigmoid", graph.add("Add", graph.add("Mul", scores, slopes), shifts))


def write_one_against_rest(graph: Exporter, whole: Any, x: Values, method: Method) -> Scores:
    if _are_linear(graph.steps, whole.estimators_):
        return write_linear_parts(graph, whole.estimators_, x, method)
    if method != "decision_function":
        raise InputError(
            "OneVsRestClassifier is supported only through its members' decision_function."
        )
    parts = [graph.scores(part, x, method).shown for part in whole.estimators_]
    return Scores(parts[0] if len(parts) == 1 else graph.join([graph.pick(p, [1]) for p in parts]))


def one_against_rest_method(steps: StepTable, whole: Any) -> Method:
    if _are_linear(steps, whole.estimators_) and len(whole.estimators_) == 1:
        return steps.deciding_method(whole.estimators_[0])
    return first_method(whole, "decision_function", "predict_proba")


def _are_linear(steps: StepTable, parts: list[Any]) -> bool:
    return all(steps.entry(part).write is write_linear for part in parts)
