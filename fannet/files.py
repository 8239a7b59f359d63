"""Where fannet keeps its own files, and how it writes the user's."""

import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from fannet.errors import InputError

_OWNER, _EVERYONE = 0o600, 0o666


def bundled_folder(name: str) -> Path:
    """`models` or `smv_templates`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache_folder() -> Path:
    """The user's folder for compiled code and downloaded tools."""
    return Path(os.environ.get("FANNET_CACHE_DIR") or user_cache_path("fannet"))


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output path that is not a file, or is an input. Call it before long work."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file to write.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is a device or a pipe; name a file to write.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path}: is an input of this run; choose another name for the output.")


def check_writable(folder: Path) -> None:
    """Refuse an output folder that cannot be made or written. Call it before long work."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is a file; --out names a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: cannot be written to; choose another folder for --out.")


@contextmanager
def replacing(path: Path, inputs: Iterable[Path] = (), *, public: bool = False) -> Iterator[Path]:
    """Yield a scratch file to write, which becomes `path` only if the block succeeds.

    The file is for its owner alone from the start. A `public` one, which must hold no patient's
    values, follows the umask. Neither gains a permission that the file it replaces did not have.
    """
    scratch = path.parent / f".{uuid.uuid4().hex[:12]}.{path.name}"
    try:
        check_output(path, inputs)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            allowed = path.stat().st_mode if path.exists() else _EVERYONE
            scratch.touch(_OWNER | (allowed & _EVERYONE) if public else _OWNER, exist_ok=False)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if path.exists():
                _narrow(scratch, path.stat())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from error


def write_file(
    path: Path, content: str | bytes, inputs: Iterable[Path] = (), *, public: bool = False
) -> None:
    """Write a whole file atomically, and never over one of `inputs`. See `replacing`."""
    with replacing(path, inputs, public=public) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def _narrow(path: Path, earlier: os.stat_result) -> None:
    """Take from `path` each permission that the `earlier` file did not give."""
    now = path.stat()
    mode = stat.S_IMODE(now.st_mode & earlier.st_mode)
    if mode & stat.S_IRWXG and now.st_gid != earlier.st_gid:
        try:
            os.chown(path, -1, earlier.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(now.st_mode):  # some file systems refuse any chmod
        path.chmod(mode)
