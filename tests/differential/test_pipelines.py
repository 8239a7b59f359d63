"""Each proof about a generated pipeline must survive a dense scan of the pipeline's own predict."""

import functools

import pytest

import fannet
from tests.differential.pipelines import NUMBERS, generate
from tests.differential.scan import check_proofs, seeds

pytestmark = pytest.mark.filterwarnings("ignore")


@functools.cache
def proofs_scanned(seed):
    """The number of proofs that held, or the refusal. Every third seed goes through `to_onnx`."""
    case = generate(seed)
    if seed % 2:
        noise = {"noise": "absolute", "step": 0.25, "max_noise": 4}
    else:
        noise = {"noise": "relative", "step": 2, "max_noise": 60}
    try:
        model = case.estimator if seed % 3 else fannet.to_onnx(case.estimator, sample=case.rows)
        return check_proofs(model, case.estimator.predict, case.rows, NUMBERS, **noise)
    except fannet.InputError as refusal:
        return str(refusal)


@pytest.mark.parametrize("seed", seeds())
def test_no_proof_is_refuted(seed):
    outcome = proofs_scanned(seed)
    assert outcome, "Nothing was proven, and nothing was refused."


def test_most_pipelines_are_not_refused():
    outcomes = {seed: proofs_scanned(seed) for seed in seeds()[:200]}
    refusals = {seed: text for seed, text in outcomes.items() if isinstance(text, str)}
    assert len(refusals) <= len(outcomes) / 5, refusals
