"""Certificates taken apart, changed and put together again."""

import io
import json
import struct
import zipfile
from dataclasses import dataclass

import numpy as np

from fannet.files import bundled_folder

_FOLDER = bundled_folder("models") / "breast_cancer"
FILES = _FOLDER / "model.onnx", _FOLDER / "test.csv"


ROW = struct.Struct("<5i")
PROOF = struct.Struct("<2q")


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(members, path, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@dataclass
class Parts:
    """Rows are held as format 1 has them. `version` is the format that `write` lays them out in.

    This follows docs/formats.md, and uses none of fannet's own reading or writing.
    """

    claim: dict
    rows: list
    proofs: dict
    version: int = 4

    @classmethod
    def read(cls, path, version=4):
        members = members_of(path)
        claim = json.loads(members["claim.json"]) | {"format": version}
        classes, step = claim["classes"], claim["step"]
        stored = list(ROW.iter_unpack(members["rows.bin"]))
        broken = sum(row[3] > 0 for row in stored)
        numbers = np.frombuffer(members["points.bin"], "<f8")
        points = iter(numbers.reshape(max(broken, 1), -1).tolist())
        rows = []
        for row, label, proven, level, given in stored:
            found = None
            if level:
                found = {"level": level * step, "predicted": classes[given], "point": next(points)}
            tolerance = None if proven < 0 else proven * step
            rows.append(
                {
                    "row": row,
                    "label": classes[label],
                    "tolerance": tolerance,
                    "counterexample": found,
                }
            )
        stream = io.BytesIO(members["proofs.bin"])
        proofs = {row: stream.read(size) for row, size in PROOF.iter_unpack(members["index.bin"])}
        return cls(claim, rows, proofs, version)

    def write(self, path, method=zipfile.ZIP_STORED):
        return pack(self._first() if self.version == 1 else self._second(), path, method)

    def _first(self):
        return {
            "claim.json": json.dumps(self.claim),
            "rows.jsonl": "\n".join(map(json.dumps, self.rows)),
            **{f"proofs/{row}.bin": proof for row, proof in self.proofs.items()},
        }

    def _second(self):
        classes = sorted({*self.claim["classes"], *(row["label"] for row in self.rows)})[::-1]

        def steps(level):
            return -1 if level is None else min(round(level / self.claim["step"]), 2**31 - 1)

        rows, points = [], []
        for row in self.rows:
            example = 0, 0
            if found := row["counterexample"]:
                example = steps(found["level"]), classes.index(found["predicted"])
                points += found["point"]
            label = classes.index(row["label"])
            rows.append(ROW.pack(row["row"], label, steps(row["tolerance"]), *example))
        return {
            "claim.json": json.dumps(self.claim | {"classes": classes}),
            "rows.bin": b"".join(rows),
            "points.bin": np.array(points, "<f8").tobytes(),
            "index.bin": b"".join(PROOF.pack(row, len(p)) for row, p in self.proofs.items()),
            "proofs.bin": b"".join(self.proofs.values()),
        }

    @property
    def hardest(self):
        """The row with the longest proof, of those that have a counterexample too."""
        broken = (row for row in self.proofs if self.rows[row]["counterexample"])
        return max(broken, key=lambda row: len(self.proofs[row]))
