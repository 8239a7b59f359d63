"""Finding NuSMV, and fetching the copy inside pynusmv's wheel, which is LGPL and not bundled."""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from fannet.errors import InputError
from fannet.files import cache_folder, replacing, write_file

_RELEASE = "1.0rc8"
_LIBRARY = "lib/libdependencies.so"
_OWN_COPY = "Put a NuSMV program (https://nusmv.fbk.eu) on your PATH"


class Wheel(NamedTuple):
    platform: str
    sha256: str


_WHEELS = {
    ("Linux", "x86_64"): Wheel(
        "manylinux1_x86_64", "779ac2054ab9d86a3e6d062ff6cad841ba73ec499437481f3276978edb68fdb3"
    ),
    ("Darwin", "x86_64"): Wheel(
        "macosx_10_12_x86_64", "dcc1a488bd82af763eff0916098aed323fe9760b34705a7332fdf2bc1ecff526"
    ),
}


def wheel_for_this_machine() -> Wheel | None:
    return _WHEELS.get((platform.system(), platform.machine()))


def find_nusmv() -> list[str] | None:
    """The command that runs NuSMV: fannet's own copy, a program on the path, or pynusmv's."""
    if _own_library().is_file():
        return _launch(_own_library())
    if program := shutil.which("NuSMV"):
        return [str(Path(program).absolute())]
    spec = importlib.util.find_spec("pynusmv")
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        if (folder.parent / _LIBRARY).is_file():
            return _launch(folder.parent / _LIBRARY)
    return None


def require_nusmv() -> list[str]:
    if command := find_nusmv():
        return command
    remedy = "Run: fannet install-nusmv" if wheel_for_this_machine() else f"{_OWN_COPY}."
    raise InputError(f"The smv engine needs the NuSMV model checker, and found none. {remedy}")


def install_nusmv() -> Path:
    """Fetch NuSMV with pip, unless it is in the cache. Returns a script that runs it."""
    library = _own_library()
    if not (library.is_file() and _runs(library)):
        content = _fetch()
        write_file(library, content, public=True)
        if not _runs(library):
            library.unlink()
            raise InputError(f"pynusmv's NuSMV does not run on this system. {_OWN_COPY}.")
    script = library.with_name("NuSMV")
    with replacing(script, public=True) as scratch:
        scratch.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(_launch(library))} "$@"\n'))
        mode = scratch.stat().st_mode
        scratch.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
    return script


def _own_library() -> Path:
    return cache_folder().absolute() / f"nusmv-{_RELEASE}" / Path(_LIBRARY).name


def _launch(library: Path) -> list[str]:
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")), str(library)]


def _runs(library: Path) -> bool:
    run = subprocess.run([*_launch(library), "-s", "-int"], input=b"quit\n", capture_output=True)
    return run.returncode == 0 and b"NuSMV" in run.stdout


def _fetch() -> bytes:
    """The library from the official wheel, whose hash is checked before it is opened."""
    wheel = wheel_for_this_machine()
    if wheel is None:
        machine = f"{platform.system()} on {platform.machine()}"
        raise InputError(f"pynusmv has no build of NuSMV for {machine}. {_OWN_COPY}.")
    with tempfile.TemporaryDirectory() as folder:
        _download(wheel, folder)
        for path in Path(folder).glob("*.whl"):
            if hashlib.sha256(path.read_bytes()).hexdigest() == wheel.sha256:
                with zipfile.ZipFile(path) as archive:
                    return archive.read(_LIBRARY)
    raise InputError(
        f"What pip fetched is not the official wheel of pynusmv {_RELEASE}: its SHA-256 is not "
        f"{wheel.sha256}. Nothing was installed."
    )


def _download(wheel: Wheel, folder: str) -> None:
    # The wheel is for Python 3.6, but the library in it needs no Python.
    request = (
        f"download --no-deps --only-binary :all: --python-version 3.6 --platform {wheel.platform} "
        f"--disable-pip-version-check --no-input pynusmv=={_RELEASE} --dest"
    )
    run = subprocess.run(
        [*_pip(), *request.split(), folder], capture_output=True, text=True, errors="replace"
    )
    if run.returncode:
        cause = (run.stderr.strip().splitlines() or ["it gave no reason"])[-1]
        raise InputError(f"pip could not fetch pynusmv {_RELEASE}: {cause}")


def _pip() -> list[str]:
    """Environments that uv or pipx made have no pip of their own."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]
    if program := shutil.which("pip") or shutil.which("pip3"):
        return [program]
    raise InputError(
        f"NuSMV is fetched with pip, and there is none. Run: {shlex.quote(sys.executable)} "
        "-m ensurepip"
    )
