"""The certificate file: a ZIP archive of what is claimed, and of the proofs.

    claim.json   the model, the table and the noise
    rows.bin     a `ROW` for each row of the table
    points.bin   the point of each counterexample
    index.bin    a `PROOF` for each proof
    proofs.bin   the `record` of each proof, end to end

Format 1 has the rows and their points in `rows.jsonl`. Its proofs are not read.
Reading trusts no size in the file, and holds one batch at a time.
"""

import json
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints, Objects, Table
from fannet.errors import InputError
from fannet.files import check_output, replacing
from fannet.model.scorer import MAX_INPUTS
from fannet.proofs import record
from fannet.proofs.protocol import CELLS_AT_ONCE, Records
from fannet.threads import parts_of

FORMAT = 4

ROW = np.dtype([(name, "<i4") for name in ("row", "label", "proven", "broken", "predicted")])
"""Row `row`, of class `label`, is safe up to level `proven`; -1 says that it is misclassified.
Unless `broken` is 0, it has a point at that level which is given the class `predicted`.
If that is its own `label`, the claim is that the point ties the vote, or is on a cut."""

PROOF = np.dtype([("row", "<i8"), ("bytes", "<i8")])

_CLAIM, _ROWS, _POINTS = "claim.json", "rows.bin", "points.bin"
_INDEX, _PROOFS, _LINES = "index.bin", "proofs.bin", "rows.jsonl"
_BOUNDED = (_CLAIM, _ROWS, _POINTS, _LINES)  # by a limit of its own, or by the table
_MAX_CLAIM_BYTES = 2**23
_MAX_RATIO = 100  # proofs shrink about fourfold
_BYTES_AT_ONCE = 2**20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError)

Record = dict[str, Any]


class RowClaims(NamedTuple):
    """Each row's `ROW`, and `points` [rows, inputs], which count where a row is `broken`."""

    rows: Table
    points: Floats


class Writer:
    """Takes proofs as they are found. Nothing is at `path` until `finish`; call `close` always."""

    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        check_output(path, inputs)
        self._path, self._inputs = path, inputs
        self._index = bytearray()
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            # It has no name, so that a run which is killed leaves nothing behind.
            self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115

    def add_proofs(self, rows: Ints, proofs: Objects) -> None:
        """Take a proof for each of `rows`, or None where there is none."""
        given = np.array([proof is not None for proof in proofs], bool)
        index = np.empty(given.sum(), PROOF)
        index["row"] = rows[given]
        index["bytes"] = list(map(len, proofs[given]))
        self._index += index.tobytes()
        with self._writing():
            self._spool.write(b"".join(proofs[given]))
            self._spool.flush()

    def finish(self, claim: Record, claims: RowClaims) -> None:
        """Members are deflated, unless they would shrink by more than a `Reader` accepts."""
        unpacked = len(self._index) + self._spool.seek(0, os.SEEK_END)
        with replacing(self._path, self._inputs) as scratch:
            self._write(scratch, claim, claims, zipfile.ZIP_DEFLATED)
            if unpacked > _MAX_RATIO * scratch.stat().st_size:
                self._write(scratch, claim, claims, zipfile.ZIP_STORED)

    def _write(self, path: Path, claim: Record, claims: RowClaims, method: int) -> None:
        rows, points = claims
        with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
            archive.writestr(_CLAIM, json.dumps({"format": FORMAT, **claim}, indent=1))
            archive.writestr(_ROWS, rows.tobytes())
            with archive.open(_POINTS, "w", force_zip64=True) as member:
                for part in parts_of(len(rows), CELLS_AT_ONCE // points.shape[1]):
                    member.write(points[part][rows["broken"][part] > 0].astype("<f8").tobytes())
            archive.writestr(_INDEX, self._index)
            with archive.open(_PROOFS, "w", force_zip64=True) as member:
                self._spool.seek(0)
                shutil.copyfileobj(self._spool, member, _BYTES_AT_ONCE)

    def close(self) -> None:
        with suppress(OSError):  # as after a full disk
            self._spool.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"{self._path}: cannot be written: {error.strerror}.") from error


def _batches(lengths: Ints, size: int) -> Iterator[slice]:
    """Runs of up to `size` proofs. A run ends with the proof that makes it `_BYTES_AT_ONCE`."""
    ends, first = np.cumsum(lengths), 0
    while first < len(lengths):
        full = ends[first] - lengths[first] + _BYTES_AT_ONCE
        end = min(int(np.searchsorted(ends, full)) + 1, first + size)
        yield slice(first, end)
        first = end


class Reader:
    """An open certificate. Damage to it raises `InputError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading("it"):
            self._size = path.stat().st_size
            self._archive = zipfile.ZipFile(path)
        self._members = {member.filename: member for member in self._archive.infolist()}

    def close(self) -> None:
        self._archive.close()

    def malformed(self, cause: str) -> InputError:
        return InputError(f"{self.path}: is not a valid certificate: {cause}.")

    def claim(self) -> Record:
        """Read this first: it also vets the archive as a whole."""
        if len(self._members) < len(self._archive.infolist()):
            raise self.malformed("it has two members of one name")
        proofs = (member for name, member in self._members.items() if name not in _BOUNDED)
        if sum(member.file_size for member in proofs) > _MAX_RATIO * self._size:
            raise self.malformed(f"its proofs unpack to over {_MAX_RATIO} times its size")
        with self._open(_CLAIM) as member:
            claim = self._parsed(member.read(_MAX_CLAIM_BYTES + 1), _MAX_CLAIM_BYTES, _CLAIM)
        version = claim.get("format")
        if type(version) is int and version > FORMAT:
            raise InputError(f"{self.path}: has format {version}, which needs a later fannet.")
        if type(version) is not int or version < 1:
            raise self.malformed(f"{_CLAIM} gives no format")
        return claim

    def point_width(self, most_rows: int) -> int:
        """How many numbers a stored point has; 1 if there is none."""
        with self._open(_ROWS) as rows, self._open(_POINTS):
            count = np.count_nonzero(self._table(rows, _ROWS, ROW, most_rows)["broken"])
        width = self._members[_POINTS].file_size // (8 * int(count)) if count else 1
        if not 1 <= width <= MAX_INPUTS:
            raise self.malformed(f"{_POINTS} does not hold a point for each counterexample")
        return width

    def rows(self, inputs: int) -> Iterator[tuple[Table, Floats]]:
        """Batches of `ROW`, each with the points [counterexamples, inputs] of its rows."""
        size = max(1, CELLS_AT_ONCE // inputs)
        with self._open(_ROWS) as rows, self._open(_POINTS) as points:
            while len(batch := self._table(rows, _ROWS, ROW, size)):
                wanted = 8 * inputs * int(np.count_nonzero(batch["broken"]))
                if len(piece := points.read(wanted)) < wanted:
                    raise self.malformed(f"{_POINTS} needs {inputs} numbers a counterexample")
                yield batch, np.frombuffer(piece, "<f8").reshape(-1, inputs).astype(float)
            if points.read(1):
                raise self.malformed(f"{_POINTS} has more points than there are counterexamples")

    def lines(self, longest: int) -> Iterator[Record]:
        """The rows of format 1. A line may have up to `longest` bytes."""
        with self._open(_LINES) as member:
            for number, line in enumerate(iter(lambda: member.readline(longest + 1), b""), 1):
                yield self._parsed(line, longest, f"line {number:,} of {_LINES}")

    def proofs(self, inputs: int) -> Generator[tuple[Ints, Records], None, None]:
        """Batches of proofs, each with the rows that they are for. A proof is never divided."""
        size = max(1, CELLS_AT_ONCE // inputs)
        with self._open(_INDEX) as listing, self._open(_PROOFS) as proofs:
            whole = self._members[_PROOFS].file_size
            while len(index := self._table(listing, _INDEX, PROOF, size)):
                if not ((index["bytes"] >= 0) & (index["bytes"] <= whole)).all():
                    raise self.malformed(f"{_INDEX} gives a length that {_PROOFS} cannot hold")
                for part in _batches(index["bytes"], size):
                    lengths = index["bytes"][part]
                    content = proofs.read(int(lengths.sum()))
                    if len(content) != lengths.sum() or (lengths % record.ENTRY_BYTES).any():
                        raise self.malformed("a proof ends within an entry")
                    starts = np.append(0, np.cumsum(lengths // record.ENTRY_BYTES))
                    rows = index["row"][part].astype(np.int64)
                    yield rows, Records(*record.unpack(content), starts)
            if proofs.read(1):
                raise self.malformed(f"{_PROOFS} has more than {_INDEX} lists")

    def _table(self, member: IO[bytes], name: str, kind: np.dtype[Any], size: int) -> Table:
        """The next `size` records, or as many as are left."""
        piece = member.read(size * kind.itemsize)
        if len(piece) % kind.itemsize:
            raise self.malformed(f"{name} ends within a record")
        return np.frombuffer(piece, kind)

    def _parsed(self, text: bytes, longest: int, place: str) -> Record:
        if len(text) > longest:
            raise self.malformed(f"{place} is too long")
        with self._reading(place):
            parsed = json.loads(text)
        if not isinstance(parsed, dict):
            raise self.malformed(f"{place} is not a JSON object")
        return parsed

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self._members:
            raise self.malformed(f"it has no {name}")
        # zipfile unpacks the other methods without a limit on each read.
        if self._members[name].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.malformed(f"{name} is compressed by another method than deflate")
        with self._reading(name), self._archive.open(name) as member:
            yield member

    @contextmanager
    def _reading(self, place: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{self.path}: cannot be read: {error.strerror or error}.") from error
        except _DAMAGE as error:
            raise self.malformed(f"{place} cannot be unpacked ({error})") from error
