"""Reads VNN-LIB 1.0 in one pass over a stack, so that no nesting can exhaust Python's own."""

import re
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from fannet.errors import InputError
from fannet.interchange.vnnlib.formula import Case, Combiner, Constraint, End, Formula, truth

MAX_FILE_BYTES = 16 * 2**20
_LONGEST_NUMBER = 8_192  # bits

_TOKEN = re.compile(r";[^\n]*|[()]|[^\s();]+")
_NUMBER = re.compile(r"[-+]?(\d{1,1100}(\.\d{0,1100})?|\.\d{1,1100})([eE][-+]?\d{1,3})?", re.ASCII)
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})", re.ASCII)

_SECOND_VERSION = {"vnnlib-version", "declare-network", "declare-input", "declare-output"}
_IGNORED = {"set-logic", "set-info", "set-option", "check-sat", "get-model", "exit"}
_COMMANDS = {"assert", "declare-const", *_IGNORED}
_NEGATIONS = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "=": "!=", "and": "or", "or": "and"}
_OPERATORS = {*_NEGATIONS, "not", "+", "-", "*", "/"}

_Linear = dict[tuple[str, int] | None, Fraction]
"""A factor for each variable, such as `("X", 0)`, and the constant under None."""


class Property(NamedTuple):
    """The `cases` that are to be found or ruled out, and the numbers of X and Y declared."""

    cases: Formula
    inputs: set[int]
    outputs: set[int]


@dataclass
class _Frame:
    """An open bracket. It is `negated` under an odd number of `not`s."""

    start: int
    negated: bool
    head: str | None = None
    operands: list[Any] = field(default_factory=list)


def read_property(path: Path) -> Property:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: is larger than {MAX_FILE_BYTES // 2**20} MB.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. If it is compressed, unpack it.") from None
    return parse_property(text, str(path))


def parse_property(text: str, name: str) -> Property:
    parser = _Parser()
    try:
        return parser.parse(text)
    except InputError as error:
        line = "" if parser.place is None else f", line {text.count(chr(10), 0, parser.place) + 1}"
        raise InputError(f"{name}{line}: {error}") from None


class _Parser:
    def __init__(self) -> None:
        self.place: int | None = None
        self.declared: dict[str, tuple[str, int]] = {}
        self.asserted: list[Formula] = []
        self.combiner = Combiner()

    def parse(self, text: str) -> Property:
        stack: list[_Frame] = []
        for found in _TOKEN.finditer(text):
            self.place = found.start()
            if not found[0].startswith(";"):
                self._take(found[0], found.start(), stack)
        self.place = stack[0].start if stack else None
        if stack:
            raise InputError("this bracket is never closed.")
        if not self.asserted:
            raise InputError("asserts nothing.")
        inputs, outputs = ({i for k, i in self.declared.values() if k == kind} for kind in "XY")
        return Property(self.combiner.all_of(self.asserted), inputs, outputs)

    def _take(self, token: str, place: int, stack: list[_Frame]) -> None:
        top = stack[-1] if stack else None
        if top and top.head is None:
            top.head = _checked_head(token, outermost=len(stack) == 1)
        elif token == "(":
            stack.append(_Frame(place, top is not None and top.negated != (top.head == "not")))
        elif top is None:
            raise InputError(f"{token[:40]!r} is outside any command.")
        elif token != ")":
            top.operands.append(token)
        else:
            self.place = stack.pop().start
            if stack:
                stack[-1].operands.append(self._apply(top))
            else:
                self._run(top)

    def _run(self, command: _Frame) -> None:
        operands = command.operands
        if command.head == "assert":
            self.asserted.append(self._only_formula(command))
        elif command.head == "declare-const":
            named = _VARIABLE.fullmatch(str(operands[0])) if operands else None
            if not named or operands[1:] != ["Real"]:
                raise InputError("a declaration must name an X_i or a Y_i, of the sort Real.")
            self.declared[named[0]] = named[1], int(named[2])

    def _apply(self, frame: _Frame) -> Formula | _Linear:
        head = str(frame.head)
        if head == "not":
            return self._only_formula(frame)
        if head not in _NEGATIONS:
            return _arithmetic(head, self._numbers(frame, 1))
        meaning, combiner = _NEGATIONS[head] if frame.negated else head, self.combiner
        if head in ("and", "or"):
            parts = [self._formula(operand, frame.negated) for operand in frame.operands]
            return combiner.all_of(parts) if meaning == "and" else combiner.any_of(parts)
        parts = [self._compare(meaning, *pair) for pair in pairwise(self._numbers(frame, 2))]
        if len(parts) == 1:
            return parts[0]
        return combiner.any_of(parts) if frame.negated else combiner.all_of(parts)

    def _compare(self, relation: str, left: _Linear, right: _Linear) -> Formula:
        if relation == "=":
            return self.combiner.all_of([self._compare(r, left, right) for r in ("<=", ">=")])
        if relation == "!=":
            return self.combiner.any_of([self._compare(r, left, right) for r in ("<", ">")])
        sides = [left, right] if relation.startswith("<") else [right, left]
        return _at_most_zero(_arithmetic("-", sides), closed=relation.endswith("="))

    def _only_formula(self, frame: _Frame) -> Formula:
        if len(frame.operands) != 1:
            raise InputError(f"{frame.head!r} takes one condition, not {len(frame.operands)}.")
        return self._formula(frame.operands[0], frame.negated != (frame.head == "not"))

    def _formula(self, operand: Any, negated: bool) -> Formula:
        if operand in ("true", "false"):
            return truth((operand == "true") != negated)
        if not isinstance(operand, list):
            raise InputError("a number or a variable stands where a condition belongs.")
        return operand

    def _numbers(self, frame: _Frame, least: int) -> list[_Linear]:
        if len(frame.operands) < least or any(isinstance(o, list) for o in frame.operands):
            raise InputError(f"{frame.head!r} takes {least} or more numbers or variables.")
        return [self._word(o) if isinstance(o, str) else o for o in frame.operands]

    def _word(self, word: str) -> _Linear:
        if word in self.declared:
            return {self.declared[word]: Fraction(1)}
        if _NUMBER.fullmatch(word):
            return {None: Fraction(word)}
        raise InputError(f"{word[:40]!r} is neither a number nor a declared variable.")


def _checked_head(token: str, *, outermost: bool) -> str:
    if token in _SECOND_VERSION:
        raise InputError(f"{token!r} belongs to VNN-LIB 2.0, and fannet reads VNN-LIB 1.0.")
    if token not in (_COMMANDS if outermost else _OPERATORS):
        known = (
            "assert and declare-const" if outermost else "and, or, not, <=, >=, <, >, =, + - * /"
        )
        raise InputError(f"{token[:40]!r} cannot follow this bracket. fannet reads {known}.")
    return token


def _arithmetic(operator: str, operands: list[_Linear]) -> _Linear:
    """The result may be one of `operands`, changed."""
    if operator == "-" and len(operands) == 1:
        return _scaled(operands[0], Fraction(-1))
    result = operands[0] if operator == "+" else dict(operands[0])
    for operand in operands[1:]:
        if operator in "+-":
            if operator == "+" and len(operand) > len(result):
                result, operand = operand, result
            for key, factor in operand.items():
                added = factor if operator == "+" else -factor
                result[key] = _bounded(result[key] + added) if key in result else added
        elif operand.keys() == {None} and (operator == "*" or operand[None]):
            result = _scaled(result, operand[None] if operator == "*" else 1 / operand[None])
        elif operator == "*" and result.keys() == {None}:
            result = _scaled(operand, result[None])
        else:
            raise InputError("this is not linear: it multiplies variables, or divides by one or 0.")
    return result


def _scaled(linear: _Linear, factor: Fraction) -> _Linear:
    return {key: _bounded(value * factor) for key, value in linear.items()}


def _bounded(number: Fraction) -> Fraction:
    if max(number.numerator.bit_length(), number.denominator.bit_length()) > _LONGEST_NUMBER:
        raise InputError("this number has too many digits.")
    return number


def _at_most_zero(linear: _Linear, *, closed: bool) -> Formula:
    limit = -linear.get(None, Fraction(0))
    terms = {key: factor for key, factor in linear.items() if key and factor}
    if not terms:
        return truth(limit >= 0 if closed else limit > 0)
    if all(kind == "Y" for kind, _ in terms):
        factors = tuple((i, factor) for (_, i), factor in terms.items())
        return [Case({}, [(Constraint(factors, limit, closed),)])]
    if len(terms) > 1:
        raise InputError(
            "this constraint ties an input to another variable. The inputs must form boxes."
        )
    (((_, j), factor),) = terms.items()
    return [Case({(j, 1 if factor > 0 else -1): End(limit / abs(factor), closed)}, [()])]
