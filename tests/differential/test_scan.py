"""The scan's own parts: the attacks really are off, and no false claim or refusal slips through."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.svm import SVC

import fannet
from fannet.engines.combination.engine import CombinationEngine
from fannet.engines.native.engine import NativeEngine
from fannet.engines.native.kernels import KernelEngine
from fannet.engines.protocol import Answer, Queries, Query, Replies, Unsafe
from fannet.engines.search import CompleteRowsEngine
from fannet.engines.trees.engine import TreeEngine
from fannet.errors import DisagreementError
from fannet.importers.loading import load_model
from fannet.regions.box import Box
from tests.differential.attacks import attacks_off
from tests.differential.scan import Refusal, check_proofs, refused_only_for, with_noise

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = ["a", "b", "c"]
TABLE = pd.DataFrame(np.random.default_rng(0).uniform(2, 8, (120, 3)).round(1), columns=NAMES)
LABELS = (TABLE @ [1, -1, 0.5] > 2.5).astype(int)
BOOSTED = GradientBoostingClassifier(n_estimators=20, max_depth=3, random_state=0)
NETWORK = MLPClassifier((4,), solver="lbfgs", random_state=0)
MODELS = {
    NativeEngine: NETWORK,
    KernelEngine: SVC(),
    TreeEngine: BOOSTED,
    CombinationEngine: make_pipeline(KBinsDiscretizer(12, strategy="uniform"), clone(NETWORK)),
    CompleteRowsEngine: make_pipeline(KNNImputer(), LogisticRegression()),
}


@pytest.mark.parametrize("engine", MODELS)
def test_a_false_proof_that_the_attack_hides_is_found(engine, monkeypatch):
    def prove_everything(self, queries, stop):
        replies = Replies.open(*queries.boxes.centre.shape)
        replies.answer[:] = Answer.PROVEN
        return replies

    model, rows = MODELS[engine].fit(TABLE, LABELS), TABLE[:6]
    monkeypatch.setattr(engine, "screen", prove_everything)
    options = {"label": model.predict(rows), "max_noise": 40, "jobs": 1}
    assert fannet.certify(model, rows, **options).tolerance < 40
    # fannet's own trial of the proven boxes comes before the scan, and sees a lie this large.
    with pytest.raises(fannet.RefutedProofError):
        check_proofs(model, model.predict, rows, NAMES, max_noise=40)


def searched(engine):
    """Whether each of many boxes is proven, and the workspace after its search."""
    model = MODELS[engine]
    loaded = load_model(model.fit(TABLE, LABELS), sample=TABLE)
    searcher, stop = engine(loaded.scorer), np.zeros(1, np.int64)
    centres = loaded.encode(TABLE[:30].to_numpy())
    for centre, label in zip(centres, model.predict(TABLE[:30]), strict=True):
        for radius in (0.3, 0.6, 1.0):
            query = Query(Box.between(centre - radius, centre + radius), Unsafe.outscored(label, 2))
            answer = searcher.screen(Queries.of([query]), stop).answer[0]
            with searcher._workspaces.borrowed() as space:
                yield answer == Answer.PROVEN, space


def test_the_tree_search_does_not_climb():
    def climbs():
        for proven, space in searched(TreeEngine):
            yield proven, (space.climb.moves["high"] != -1).any()
            space.climb.moves["high"] = -1  # Each climb starts by setting these.

    proofs, climbed = zip(*climbs(), strict=True)
    with attacks_off():
        proofs_without, climbed_without = zip(*climbs(), strict=True)
    assert any(climbed[1:])
    assert not any(climbed_without[1:])
    assert proofs == proofs_without


def test_the_combination_search_does_not_climb():
    def climbs():
        for proven, space in searched(CombinationEngine):
            yield proven, space.path.state[0]["random"] != 0  # Only a climb draws random numbers.

    proofs, climbed = zip(*climbs(), strict=True)
    with attacks_off():
        proofs_without, climbed_without = zip(*climbs(), strict=True)
    assert any(climbed)
    assert not any(climbed_without)
    assert proofs == proofs_without


def test_a_proof_about_another_model_is_found():
    model, rows = LogisticRegression().fit(TABLE, LABELS), TABLE[:6]

    def with_a_hole(copies):
        """The model, but for a value that a laboratory could report."""
        return np.where(copies["c"] == round(rows["c"][0] + 0.1, 1), 2, model.predict(copies))

    with pytest.raises(AssertionError, match="inside a proven box"):
        check_proofs(model, with_a_hole, rows[:1], NAMES)


def test_another_label_without_noise_is_found():
    model = LogisticRegression().fit(TABLE, LABELS)
    with pytest.raises(AssertionError, match="another label without noise"):
        check_proofs(model, lambda rows: 1 - model.predict(rows), TABLE[:6], NAMES)


def test_a_counterexample_that_does_not_replay_is_found():
    model, rows = LogisticRegression().fit(TABLE, LABELS), TABLE[:6]
    labels = model.predict(rows)
    with pytest.raises(AssertionError, match="keeps its label at a counterexample"):
        check_proofs(model, lambda copies: labels[copies.index], rows, NAMES)


def test_noisy_copies_have_the_users_types():
    types = {"single": "float32", "double": "float64", "whole": "int16", "held": "int16"}
    rows = pd.DataFrame([[1, 1, 1, 1]], columns=list(types)).astype(types)
    copies = with_noise(rows, ["single", "double", "whole"], [[1.1, 1.1, 1.1]])
    assert copies.dtypes.tolist() == ["float32", "float64", "float64", "int16"]
    assert copies.loc[0].tolist() == [float(np.float32(1.1)), 1.1, 1.1, 1]


def test_only_a_foreseen_and_listed_refusal_passes():
    def refuse(error, *refusals):
        with refused_only_for(refusals):
            raise error

    foreseen = Refusal("`gblinear`", "linear booster")
    refuse(fannet.InputError("a linear booster"), foreseen)
    with pytest.raises(fannet.InputError):
        refuse(fannet.InputError("another cause"), foreseen)
    with pytest.raises(DisagreementError):
        refuse(DisagreementError("a linear booster"), foreseen)
    with pytest.raises(AssertionError, match="does not list"):
        refuse(fannet.InputError("a linear booster"), foreseen._replace(listed="no such words"))
