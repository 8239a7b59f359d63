"""Paths as they are given in Python, where no shell has expanded them."""

from pathlib import Path

import onnx
import pytest

import fannet
from tests import scales


def test_a_tilde_means_the_home_folder(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    monkeypatch.chdir(tmp_path)
    onnx.save(scales.model(), home / "model.onnx")
    scales.frame().to_csv(home / "test.csv", index=False)
    query = {"row": 1, "level": 7, "format": "vnnlib", "out": "~/p.vnnlib", "network": "~/n.onnx"}
    fannet.export("~/model.onnx", "~/test.csv", **query)
    assert fannet.verify("~/n.onnx", "~/p.vnnlib", jobs=1).answer == "unsat"
    assert not Path("~").exists()


def test_an_audits_certificate_replaces_no_other_output(tmp_path):
    both = dict.fromkeys(["certificate", "save_noise"], tmp_path / "one.csv")
    with pytest.raises(fannet.InputError, match="is another output"):
        fannet.audit(scales.model(), scales.frame(), noise="std", **both)
