"""Standard output and error that never stop a command, so that its files and its gate stand."""

import errno
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast

from fannet.errors import InputError

_READER_LEFT = errno.EINVAL if sys.platform == "win32" else errno.EPIPE


@contextmanager
def guarded_errors() -> Iterator[None]:
    """Drop what standard error cannot take: there is nowhere left to say so."""
    with redirect_stderr(cast(TextIO, _Guarded(sys.stderr))):
        yield


@contextmanager
def guarded_output() -> Iterator[None]:
    """Drop what standard output cannot take, and raise `InputError` for it at the end.

    A reader that has left, as `head` does, wanted no more. That is not an error.
    """
    output = _Guarded(sys.stdout)
    with redirect_stdout(cast(TextIO, output)):
        try:
            yield
        finally:
            output.flush()
    failure = output.failure
    if failure and not isinstance(failure, BrokenPipeError) and failure.errno != _READER_LEFT:
        raise InputError(f"standard output: cannot be written: {failure.strerror or failure}.")


class _Guarded:
    """A text stream that keeps its first `failure`, and discards all text from then on."""

    buffer = None  # so that no library writes past the guard

    def __init__(self, stream: TextIO | None) -> None:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        self._stream = stream or io.StringIO()  # None, if the process began with it closed
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.failure = self.failure or error
        # Python flushes the stream again at exit, and would fail there with a status of its own.
        with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
