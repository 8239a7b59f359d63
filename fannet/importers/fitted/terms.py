"""statsmodels' logistic regressions. A formula's terms are parsed, and never evaluated."""

import ast
import re
from typing import Any

import numpy as np
import pandas as pd

from fannet.errors import InputError
from fannet.importers.fitted.column_functions import FUNCTIONS
from fannet.importers.fitted.exporter import Exporter, Method, Scores, Values, package_of
from fannet.importers.fitted.transformers import categorical_column, write_flags
from fannet.importers.writer import FLOAT32, FLOAT64, INT64, Tensor

_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div"}


def is_logistic(model: Any) -> bool:
    def named(part: Any, *names: str) -> bool:
        return package_of(part) == "statsmodels" and type(part).__name__ in names

    if not named(model, "GLM"):
        return named(model, "Logit")
    return named(model.family, "Binomial") and named(model.family.link, "Logit", "logit")


def has_formula(model: Any) -> bool:
    return hasattr(model, "formula")


def outcomes(model: Any) -> list[Any]:
    """The two classes. `predict` gives the probability of the second.

    A GLM makes a column of each of an outcome's two categories, and predicts the *first* column.
    """
    names = model.endog_names
    if isinstance(names, list) and has_formula(model):
        labels = [re.fullmatch(r".+?\[(.*)\]", name) for name in names]
        if len(labels) == 2 and labels[0] and labels[1]:
            return [labels[1][1], labels[0][1]]
    return [0, 1]


def constant_place(model: Any) -> int | None:
    """Without a formula: the column of ones from `add_constant` or patsy, which is no input.

    In an array, statsmodels calls any constant column `const`.
    """
    for place, name in enumerate(model.exog_names):
        named = str(name).lower() in ("const", "intercept")
        if named and (model.exog is None or (model.exog[:, place] == 1).all()):
            return place
    return None


def _design(model: Any) -> Any:
    """statsmodels 0.15 renamed it."""
    design = getattr(model.data, "model_spec", None) or getattr(model.data, "design_info", None)
    if package_of(design) != "patsy":
        raise InputError(
            "its formula was not read by patsy. Install that, leave statsmodels' formula_engine "
            "at its default, and fit it again."
        )
    return design


def _parsed(factor: Any) -> ast.expr:
    return ast.parse(factor.code.strip(), mode="eval").body


def _column_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(str(name))]):
            return name
    return None


def column_names(model: Any) -> list[str | None]:
    """The columns that the model reads, each None if it was fitted on an array."""
    if not has_formula(model):
        constant = constant_place(model)
        names = [name for place, name in enumerate(model.exog_names) if place != constant]
        # statsmodels calls the columns of an array x1, x2 and so on.
        unnamed = all(re.fullmatch(r"x\d+|const", str(name)) for name in names)
        of_array = unnamed and not isinstance(model.data.orig_exog, pd.DataFrame | pd.Series)
        return [None] * len(names) if of_array else names
    nodes = (node for factor in _design(model).factor_infos for node in ast.walk(_parsed(factor)))
    read = set(map(_column_of, nodes))
    return [name for name in model.data.frame if name in read]


def write_fit(graph: Exporter, fit: Any, x: Values, method: Method) -> Scores:
    model, weights = fit.model.model, np.asarray(fit.model.params, np.float64)
    if has_formula(model):
        logit = _Terms(graph, fit, x).total(_design(model), weights)
    else:
        place = constant_place(model)
        bias = 0.0 if place is None else weights[place]
        weights = weights if place is None else np.delete(weights, place)
        logit = graph.affine(graph.narrow(graph.numbers(x)), weights[:, None], [bias])
    return Scores(graph.both(graph.add("Sigmoid", logit), method), plain=True)


class _Terms:
    """Writes the terms of one formula, on the table's columns `x`."""

    def __init__(self, graph: Exporter, fit: Any, x: Values) -> None:
        self._graph, self._fit, self._x = graph, fit, x
        self._places = {name: place for place, name in enumerate(fit.feature_names_in_)}

    def total(self, design: Any, weights: Any) -> Tensor:
        """The sum of all terms, which are in the order of their `weights`."""
        graph, infos = self._graph, design.factor_infos
        factors = {factor: self._factor(infos[factor]) for factor in infos}
        parts, slopes, bias, start = [], [], 0.0, 0
        for term in (term for coded in design.term_codings.values() for term in coded):
            own, start = weights[start : start + term.num_columns], start + term.num_columns
            if not term.factors:
                bias += own[0]
                continue
            found = [factors[f] for f in term.factors if f not in term.contrast_matrices]
            coded = [
                (factors[f], term.contrast_matrices[f].matrix)
                for f in term.factors
                if f in term.contrast_matrices
            ]
            if coded:
                found.append(self._by_category(coded, own))
            product = found[0]
            for other in found[1:]:
                product = graph.add("Mul", product, other)
            parts.append(product)
            slopes.append([1.0 if coded else own[0]])
        return graph.affine(graph.join(parts), slopes, [bias])

    def _by_category(self, coded: list[tuple[Tensor, Any]], weights: Any) -> Tensor:
        """The weight that a row's categories select. The first factor's columns change fastest."""
        graph, ((flags, contrasts), *others) = self._graph, coded
        for more, matrix in others:
            inner, outer = np.arange(len(contrasts)), np.arange(len(matrix))
            first, second = np.tile(inner, len(outer)), np.repeat(outer, len(inner))
            flags = graph.add("Mul", graph.pick(flags, first), graph.pick(more, second))
            contrasts = np.kron(matrix, contrasts)
        return graph.add("MatMul", flags, (contrasts @ weights)[:, None])

    def _factor(self, info: Any) -> Tensor:
        """A number [rows, 1], or a flag for each category."""
        node = _parsed(info.factor)
        if info.type == "numerical":
            if info.num_columns == 1 and isinstance(found := self._number(node, info), Tensor):
                return found
            raise _unsupported(info)
        match node:
            case ast.Call(func=ast.Name(id="C"), args=[inner, *_]):
                node = inner
        if (name := _column_of(node)) not in self._places:
            raise _unsupported(info)
        known = list(info.categories)
        cells = categorical_column(self._graph, self._fit, self._places[name], known)
        return write_flags(self._graph, cells, known, lenient=False)

    def _number(self, node: ast.expr, info: Any) -> Tensor | float:
        graph = self._graph
        if (name := _column_of(node)) in self._places:
            column = graph.picked(self._x, [self._places[name]])
            alone = _column_of(_parsed(info.factor)) is not None
            (stored,) = graph.types_behind(column)
            if not (alone or stored in (FLOAT32, FLOAT64, INT64)):
                raise InputError(
                    f"the term {info.factor.code} may overflow in {stored}. Convert {name!r} "
                    "with astype('float64'), for fannet and for your own calls."
                )
            return graph.narrow(graph.numbers(column))
        match node:
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                inner = self._number(operand, info)
                return graph.add("Neg", inner) if isinstance(inner, Tensor) else -inner
            case ast.Call(func=ast.Name(id="I"), args=[operand], keywords=[]):
                return self._number(operand, info)
            case ast.Call(func=function, args=[operand], keywords=[]):
                meant, inner = _meaning(function, info), self._number(operand, info)
                for known, write in FUNCTIONS.items():
                    if meant is known and isinstance(inner, Tensor):
                        return write(graph, inner)
            case ast.BinOp(left, operator, right):
                a, b = self._number(left, info), self._number(right, info)
                if isinstance(operator, ast.Pow) and isinstance(a, Tensor) and isinstance(b, float):
                    return graph.add("Pow", a, b)
                if type(operator) in _OPERATORS and Tensor in (type(a), type(b)):
                    return graph.add(_OPERATORS[type(operator)], a, b)
        raise _unsupported(info)


def _meaning(node: ast.expr, info: Any) -> Any:
    """What a name such as `np.log` stood for where the formula was written."""
    match node:
        case ast.Name(id=name):
            return info.state["eval_env"].namespace.get(name)
        case ast.Attribute(value=module, attr=name) if _meaning(module, info) is np:
            return vars(np).get(name)
    return None


def _unsupported(info: Any) -> InputError:
    functions = ", ".join(function.__name__ for function in FUNCTIONS)
    return InputError(
        f"the term {info.factor.code} is not supported. Use columns, C(column), arithmetic with "
        f"numbers in I(), and numpy's {functions}, or fit it on a column that holds the term."
    )
