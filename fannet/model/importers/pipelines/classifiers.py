"""Graphs for kernel machines and Gaussian classifiers, which compute in float64.

Each takes the `method` whose scores are wanted, as `composing` defines them.
"""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fannet.errors import InputError
from fannet.model.importers.pipelines.thresholds import write_pairwise_votes
from fannet.model.importers.pipelines.writer import Writer


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix, np.float64)


def write_support_vectors(writer: Writer, machine: Any, x: str, method: str) -> str:
    if len(machine.classes_) > 2:
        return _one_against_one(writer, machine, x, method)
    weights = _dense(machine.coef_ if machine.kernel == "linear" else machine.dual_coef_)
    values = _kernel_values(writer, machine, writer.wide(x))
    margin = writer.narrow(writer.affine(values, weights.T, machine.intercept_))
    if method != "predict_proba":
        return margin
    # Only this operator repeats libsvm's iteration, so it is given the margin as its one input.
    writer.add(
        "SVMClassifier",
        margin,
        domain="ai.onnx.ml",
        classlabels_ints=[0, 1],
        kernel_type="LINEAR",
        kernel_params=[0.0, 0.0, 0.0],
        support_vectors=[1.0, 0.0],
        vectors_per_class=[1, 1],
        coefficients=[-1.0, 0.0],
        rho=[0.0],
        prob_a=machine._probA.tolist(),
        prob_b=machine._probB.tolist(),
    )
    outputs = writer.nodes[-1].output
    outputs.append(f"{outputs[0]}_probabilities")
    return outputs[1]


def _one_against_one(writer: Writer, machine: Any, x: str, method: str) -> str:
    """Each pair of classes votes. `decision_function` adds a squashed sum of the pairs' leads."""
    name, count = type(machine).__name__, len(machine.classes_)
    if method == "predict_proba":
        raise InputError(
            f"the probabilities of {name} are supported with two classes only. "
            "Wrap it in CalibratedClassifierCV, and leave probability=True out."
        )
    if method == "decision_function" and machine.decision_function_shape != "ovr":
        raise InputError(f"{name}(decision_function_shape='ovo') is not supported as a member.")
    pairs, picks = list(combinations(range(count), 2)), np.eye(count, dtype=np.float32)
    if machine.kernel == "linear":
        weights = _dense(machine.coef_)
    else:
        duals, owner = _dense(machine.dual_coef_), np.repeat(range(count), machine.n_support_)
        weights = np.array(
            [(owner == i) * duals[j - 1] + (owner == j) * duals[i] for i, j in pairs]
        )
    values = _kernel_values(writer, machine, writer.wide(x))
    leads = writer.narrow(writer.affine(values, weights.T, machine.intercept_))
    votes = write_pairwise_votes(writer, leads, count)
    if method == "predict":
        return votes
    sums = writer.add("MatMul", leads, np.array([picks[i] - picks[j] for i, j in pairs]))
    # `s / (|s| + 1)` is `1 / (1 + relu(-s)) - 1 / (1 + relu(s))`, whose terms are monotone.
    below, above = (
        writer.add("Reciprocal", writer.add("Add", writer.add("Relu", side), np.float32(1)))
        for side in (writer.add("Neg", sums), sums)
    )
    return writer.add(
        "Add", votes, writer.add("Div", writer.add("Sub", below, above), np.float32(3))
    )


def _kernel_values(writer: Writer, machine: Any, x: str) -> str:
    if machine.kernel == "linear":
        return x
    support, gamma = _dense(machine.support_vectors_), float(machine._gamma)
    if machine.kernel == "rbf":
        centre = support.mean(axis=0)
        x, support = writer.add("Sub", x, centre), support - centre
        weight = gamma * np.vstack([2 * support.T, -np.ones_like(support.T)])
        terms = writer.join([x, writer.add("Mul", x, x)])
        return writer.add("Exp", writer.affine(terms, weight, -gamma * (support**2).sum(axis=1)))
    sums = writer.affine(x, gamma * support.T, machine.coef0)
    if machine.kernel == "sigmoid":
        return writer.add("Tanh", sums)
    return writer.add("Pow", sums, float(machine.degree))


def write_naive_bayes(writer: Writer, bayes: Any, x: str, method: str) -> str:
    """All classes share one square of each column, so the margin is a sum of single curves."""
    means, precisions = bayes.theta_.astype(np.float64), 1 / bayes.var_.astype(np.float64)
    centre = np.average(means, axis=0, weights=precisions)
    x, means = writer.add("Sub", writer.wide(x), centre), means - centre
    weight = np.hstack([means * precisions, -precisions / 2])
    terms = writer.join([x, writer.add("Mul", x, x)])
    exponents = writer.affine(terms, weight.T, -(means**2 * precisions).sum(axis=1) / 2)
    # A model that was fitted on float32 rounds these in that type, so they keep its own order.
    spreads = np.array([np.log(2 * np.pi * own).sum() for own in bayes.var_], np.float64)
    scales = np.log(bayes.class_prior_).astype(np.float64) - spreads / 2
    return _from_log_densities(writer, writer.add("Add", exponents, scales), len(means), method)


def write_quadratic(writer: Writer, analysis: Any, x: str, method: str) -> str:
    parts = zip(analysis.means_, analysis.rotations_, analysis.scalings_, strict=True)
    x, densities = writer.wide(x), []
    for (mean, rotation, variances), prior in zip(parts, analysis.priors_, strict=True):
        centred = writer.add("Sub", x, mean.astype(np.float64))
        whitened = writer.add("MatMul", centred, (rotation * variances**-0.5).astype(np.float64))
        squares = writer.add("Mul", whitened, whitened)
        scale = float(np.log(prior)) - float(np.log(variances).sum()) / 2
        densities.append(writer.affine(squares, np.full((len(variances), 1), -0.5), scale))
    return _from_log_densities(writer, writer.join(densities), len(densities), method)


def _from_log_densities(writer: Writer, logs: str, classes: int, method: str) -> str:
    if method == "decision_function" and classes == 2:
        return writer.narrow(writer.add("Sub", writer.pick(logs, [1]), writer.pick(logs, [0])))
    logs = writer.narrow(logs)
    return logs if method == "decision_function" else writer.add("Softmax", logs, axis=1)
