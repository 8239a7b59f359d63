"""Whole runs on tree ensembles: tolerances, ties, certificates, journals, audits and new rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import fannet
from fannet.certifying.certificates import claims
from fannet.certifying.outcomes import Status
from tests.certifying.long_runs.test_cluster import local_cluster


@pytest.fixture(scope="module")
def voters(tmp_path_factory):
    """A file of four trees, whose votes often tie, and its table."""
    iris, folder = load_iris(as_frame=True), tmp_path_factory.mktemp("voters")
    forest = RandomForestClassifier(4, random_state=0).fit(iris.data[::2].values, iris.target[::2])
    skl2onnx = pytest.importorskip("skl2onnx")
    export = skl2onnx.to_onnx(forest, iris.data.values[:1].astype(np.float32))
    (folder / "model.onnx").write_bytes(export.SerializeToString())
    iris.data.assign(label=iris.target)[1::4].to_csv(folder / "test.csv", index=False)
    return folder / "model.onnx", folder / "test.csv"


def test_the_reference_exports_give_their_tolerances(reference):
    files = sorted(reference.glob("trees/*/expected.json"))
    assert len(files) == 15
    for path in files:
        result = fannet.certify(path.with_name("model.onnx"), path.with_name("test.csv"))
        rows = result.to_dict()["rows"]
        assert [row["tolerance"] for row in rows] == json.loads(path.read_text())["tolerance"], path
        assert {row["status"] for row in rows} <= {"decided", "tie", "misclassified"}, path


def test_a_tied_row_is_settled(voters):
    result = fannet.certify(*voters)
    tied = [row for row in result.to_dict()["rows"] if row["status"] == "tie"]
    assert tied
    for row in tied:
        assert row["tolerance_at_most"] == row["tolerance"] == row["close_call"]["level"] - 1
    frame = result.to_frame().query("status == 'tie'")
    assert frame["tolerance_at_most"].equals(frame["tolerance"])
    assert "ends at a tied vote" in str(result.summary())
    assert "Open rows" not in str(result.summary())


@pytest.mark.parametrize("grid", [False, True])
def test_a_certificate_confirms_the_same_figures(voters, tmp_path, grid):
    result = fannet.certify(*voters, grid=grid, certificate=tmp_path / "run.cert")
    checked = fannet.check(tmp_path / "run.cert", *voters)
    assert checked, checked.faults
    assert np.array_equal(checked.figures.proven, result.figures.proven)
    assert np.array_equal(checked.figures.possible, result.figures.possible)


def test_a_false_tie_fails_the_check(voters, tmp_path, monkeypatch):
    def forged(study, outcomes):
        """Each row is said to tie without any noise."""
        honest = claims.row_claims(study, outcomes)
        honest.rows["predicted"] = honest.rows["label"]
        return honest._replace(points=study.region.centre)

    monkeypatch.setattr("fannet.certifying.tolerance.row_claims", forged)
    result = fannet.certify(*voters, certificate=tmp_path / "false.cert")
    faulty = {fault.row for fault in fannet.check(tmp_path / "false.cert", *voters).faults}
    assert faulty >= set(np.flatnonzero(result.outcomes.are(Status.TIE)).tolist()) != set()


def test_a_journal_resumes_with_its_ties(voters, tmp_path):
    first = fannet.certify(*voters, out=tmp_path).to_dict()["rows"]
    assert fannet.certify(*voters, out=tmp_path).to_dict()["rows"] == first


def test_a_cluster_gives_the_local_result(voters, tmp_path):
    with local_cluster(tmp_path, n_workers=1, processes=False) as workers:
        remote = fannet.certify(*voters, scheduler=workers.scheduler_address)
    assert remote.to_dict()["rows"] == fannet.certify(*voters).to_dict()["rows"]


def test_an_audit_finds_that_petals_matter_most(voters):
    result = fannet.audit(*voters, max_noise=20)
    alone = {name: figures.proven.sum() for name, figures in result.sensitivity.items()}
    assert min(alone, key=alone.get).startswith("petal")
    assert all(
        (own.proven >= result.certification.figures.proven).all()
        for own in result.sensitivity.values()
    )


def test_diversify_makes_new_rows(voters):
    table = pd.read_csv(voters[1])
    new = fannet.diversify(*voters, seed=1).to_frame()
    assert list(new.columns) == ["synthetic", *table.columns]
    assert len(new.merge(table)) < len(new) and new["synthetic"].any()


@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize("kind", [RandomForestClassifier, GradientBoostingClassifier])
def test_tolerances_equal_brute_force_in_the_fitted_object(kind, grid):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.uniform(5, 9, (150, 2)), columns=["a", "b"])
    labels = (rows["a"] + rows["b"] + random.normal(size=150) > 14).astype(int)
    model = kind(n_estimators=7, random_state=0).fit(rows[20:], labels[20:])
    table = rows[:20].assign(label=model.predict(rows[:20]))
    result = fannet.certify(model, table, grid=grid, max_noise=12)
    trees = [one.tree_ for one in np.ravel(np.array(model.estimators_, object))]
    cuts = [np.concatenate([tree.threshold[tree.feature == j] for tree in trees]) for j in (0, 1)]

    def keeps_class(row, level):
        axes = []
        for j, value in enumerate(table.iloc[row, :2]):
            steps = value * (1 + np.arange(-level, level + 1) / 100)
            cells = np.append(cuts[j] + 2e-6, steps[0]).clip(steps[0], steps[-1])
            axes.append(steps if grid else np.unique(cells))
        points = pd.MultiIndex.from_product(axes, names=["a", "b"]).to_frame(index=False)
        return (model.predict(points) == table["label"][row]).all()

    for row, proven in enumerate(result.figures.proven.tolist()):
        assert keeps_class(row, proven)
        assert proven == 12 or not keeps_class(row, proven + 1)
