"""Models in the SMV language, from the templates in `smv_templates`."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache, partial

import jinja2

from fannet.engines.exact.boxes import grid_values, is_uneven, moving
from fannet.engines.exact.forest import TreeProblem
from fannet.engines.exact.problem import Problem
from fannet.engines.exact.text import comments, digits, unit_name
from fannet.engines.smv.circuit import Circuit
from fannet.engines.smv.tree_circuit import TreeCircuit
from fannet.files import bundled_folder

Steps = dict[int, int]
"""A point of the grid: the number of steps of each input that moves."""


def word_model(circuit: Circuit, excluded: Sequence[Steps] = ()) -> str:
    """The model that the engine checks. The `excluded` points are known to be safe."""
    return _render("check.smv.j2", trees=False, circuit=circuit, excluded=excluded)


def tree_model(circuit: TreeCircuit, excluded: Sequence[Steps] = ()) -> str:
    """`word_model` for trees, whose `excluded` points are numbers of cells."""
    return _render("check.smv.j2", trees=True, circuit=circuit, excluded=excluded)


def exported_word_model(circuit: Circuit | TreeCircuit, notes: Iterable[str]) -> str:
    trees = isinstance(circuit, TreeCircuit)
    return _render("export.smv.j2", trees=trees, circuit=circuit, notes=comments("--", notes))


def real_tree_model(problem: TreeProblem, notes: Iterable[str]) -> str:
    """`real_model` for trees."""
    return _render(
        "tree_reals.smv.j2",
        problem=problem,
        clauses=problem.written_out(),
        score=partial(Fraction, denominator=problem.denominator),
        notes=comments("--", notes),
    )


def real_model(problem: Problem, notes: Iterable[str]) -> str:
    """A model for nuXmv, which has reals, so that nothing is rounded."""
    box = problem.box
    uneven = [j for j in moving(box) if is_uneven(box, j)]
    return _render(
        "reals.smv.j2",
        problem=problem,
        box=box,
        axes=moving(box),
        uneven={j: grid_values(box, j).values() for j in uneven},
        name=partial(unit_name, box),
        notes=comments("--", notes),
    )


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled_folder("smv_templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["real"] = _real
    return environment


def _real(number: float | Fraction) -> str:
    above, below = number.as_integer_ratio()
    size = f"f'{digits(abs(above))}/{digits(below)}"
    return f"(-{size})" if above < 0 else size
