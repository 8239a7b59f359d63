"""Each proof about a generated ONNX graph holds in onnxruntime."""

import numpy as np
import pytest

import fannet
from tests.differential.random_graphs import generate
from tests.differential.scan import check_proofs, seeds
from tests.model.rewritten import REFUSED

MAY_BE_REFUSED = {*REFUSED, "Normalizer of one"}


def distance_to_change(case, column):
    """How far `column` of the first row moves, to the last bits, until the label has changed."""

    def changed(moves):
        copies = case.rows.iloc[[0] * len(moves)].copy()
        copies[column] += moves
        return case.predict(copies) != case.predict(case.rows)[0]

    moves = np.outer(np.linspace(0.1, 8, 80), [1, -1]).ravel()
    if not (found := changed(moves)).any():
        return None
    near, far = 0.0, moves[found.argmax()]
    for _ in range(6):
        moves = np.linspace(near, far, 129)
        first = changed(moves).argmax()
        near, far = moves[first - 1], moves[first]
    return abs(float(far))


def scanned_proofs(case):
    """Wide boxes test the reading. A box that just reaches another label tests the rounding."""
    whole, problem = case.dtype.kind == "i", (case.model, case.predict)
    step = 1 if whole else 0.125
    levels = {"noise": "absolute", "timeout": 2}
    count = check_proofs(*problem, case.rows, case.noisy, step=step, max_noise=8 * step, **levels)
    column = case.noisy[0]
    if not whole and (edge := distance_to_change(case, column)):
        levels |= {"step": edge, "max_noise": edge, "features": column}
        count += check_proofs(*problem, case.rows, [column], **levels)
    return count


@pytest.mark.parametrize("seed", seeds())
def test_no_proof_is_refuted(seed, record_property):
    case = generate(seed)
    try:
        record_property("proofs", scanned_proofs(case))
    except fannet.InputError as error:
        if MAY_BE_REFUSED.isdisjoint(case.parts) or "the operator" not in str(error):
            raise AssertionError(f"{case.parts} is refused") from error
