"""Certificates taken apart, changed and put together again."""

import json
import zipfile
from dataclasses import dataclass

from fannet.files import bundled_folder

_FOLDER = bundled_folder("models") / "breast_cancer"
FILES = _FOLDER / "model.onnx", _FOLDER / "test.csv"


@dataclass
class Parts:
    claim: dict
    rows: list
    proofs: dict

    @classmethod
    def read(cls, path):
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        claim, rows = members.pop("claim.json"), members.pop("rows.jsonl").splitlines()
        proofs = {int(name[len("proofs/") : -4]): proof for name, proof in members.items()}
        return cls(json.loads(claim), [*map(json.loads, rows)], proofs)

    def write(self, path, method=zipfile.ZIP_STORED):
        with zipfile.ZipFile(path, "w", method) as archive:
            archive.writestr("claim.json", json.dumps(self.claim))
            archive.writestr("rows.jsonl", "\n".join(map(json.dumps, self.rows)))
            for row, proof in self.proofs.items():
                archive.writestr(f"proofs/{row}.bin", proof)
        return path

    @property
    def hardest(self):
        """The row with the longest proof, of those that have a counterexample too."""
        broken = (row for row in self.proofs if self.rows[row]["counterexample"])
        return max(broken, key=lambda row: len(self.proofs[row]))
