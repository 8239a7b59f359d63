"""The certificate file: a ZIP archive of what is claimed, and of the proofs.

    claim.json       the model, the table and the noise
    rows.jsonl       one line for each row of the table
    proofs/ROW.bin   the `record` of that row's proof

Reading trusts no size in the file: everything is read in bounded pieces.
"""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fannet.arrays import Ints, Objects
from fannet.errors import InputError
from fannet.files import check_output, replacing
from fannet.proofs import record

FORMAT = 1

_CLAIM, _ROWS = "claim.json", "rows.jsonl"
_MAX_CLAIM_BYTES = 2**23
_MAX_RATIO = 100  # proofs are mostly digits of floats, which hardly compress
_PIECE_BYTES = 2**16 * record.ENTRY_BYTES
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError)

Record = dict[str, Any]


def _proof_name(row: int) -> str:
    return f"proofs/{row}.bin"


class Writer:
    """Takes proofs as they are found. Nothing is at `path` until `finish`; call `close` always."""

    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        check_output(path, inputs)
        self._path, self._inputs = path, inputs
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            # It has no name, so that a run which is killed leaves nothing behind.
            self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self._archive = zipfile.ZipFile(self._spool, "w", zipfile.ZIP_DEFLATED, compresslevel=1)

    def add_proof(self, row: int, proof: bytes) -> None:
        with self._writing():
            self._archive.writestr(_proof_name(row), proof)

    def add_proofs(self, rows: Ints, proofs: Objects) -> None:
        """Take a proof for each of `rows`, or None where there is none."""
        for row, proof in zip(rows.tolist(), proofs, strict=True):
            if proof is not None:
                self.add_proof(row, proof)

    def finish(self, claim: Record, rows: Iterable[Record]) -> None:
        encode = json.JSONEncoder(allow_nan=False).encode
        with replacing(self._path, self._inputs) as scratch, scratch.open("wb") as whole:
            self._archive.writestr(_CLAIM, json.dumps({"format": FORMAT, **claim}, indent=1))
            with self._archive.open(_ROWS, "w", force_zip64=True) as member:
                member.writelines(f"{encode(row)}\n".encode() for row in rows)
            self._archive.close()
            self._spool.seek(0)
            shutil.copyfileobj(self._spool, whole)

    def close(self) -> None:
        for unwanted in (self._archive, self._spool):
            with suppress(OSError, ValueError):  # as after a full disk
                unwanted.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"{self._path}: cannot be written: {error.strerror}.") from error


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
        proofs = (member for name, member in self._members.items() if name not in (_CLAIM, _ROWS))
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

    def rows(self, longest: int) -> Iterator[Record]:
        """Each line of the rows, which may have up to `longest` bytes."""
        with self._open(_ROWS) as member:
            for number, line in enumerate(iter(lambda: member.readline(longest + 1), b""), 1):
                yield self._parsed(line, longest, f"line {number:,} of {_ROWS}")

    def has_proof(self, row: int) -> bool:
        return _proof_name(row) in self._members

    def proof(self, row: int) -> Generator[bytes, None, None]:
        """The record, in pieces of whole entries."""
        with self._open(name := _proof_name(row)) as member:
            while piece := member.read(_PIECE_BYTES):
                if len(piece) % record.ENTRY_BYTES:
                    raise self.malformed(f"{name} ends within an entry")
                yield piece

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
