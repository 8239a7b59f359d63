"""Status 1 is a failed gate, whatever happens to the output or inside a command."""

import errno
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from fannet import cli

SECRET = "glucose 187.25"

needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w", buffering=1) as stream:
        yield stream


def in_a_process(*arguments, **streams):
    return subprocess.run(
        [sys.executable, *arguments], stderr=subprocess.PIPE, text=True, **streams
    )


@pytest.mark.parametrize(("share", "status"), [("10%", 0), ("100%", 1)])
def test_a_closed_pipe_leaves_the_status_to_the_gate(
    fannet, scales_files, closed_pipe, share, status
):
    with redirect_stdout(closed_pipe):
        run = fannet("tolerance", *scales_files, "--at", 1, "--require-certified", share)
    assert run.status == status
    assert "Error" not in run.err


def test_files_are_written_though_nobody_reads_the_messages(
    fannet, scales_files, closed_pipe, tmp_path
):
    with redirect_stdout(closed_pipe), redirect_stderr(closed_pipe):
        run = fannet("audit", *scales_files, "--out", tmp_path / "out")
    assert run.status == 0
    assert (tmp_path / "out" / "report.html").exists()


def test_bad_input_is_status_2_though_nobody_reads_the_message(fannet, closed_pipe):
    with redirect_stderr(closed_pipe):
        assert fannet("tolerance", "--no-such-option").status == 2


@needs_full_device
def test_a_full_disk_is_one_line_and_outranks_the_gate(fannet, scales_files):
    with Path("/dev/full").open("w") as full, redirect_stdout(full):
        run = fannet("tolerance", *scales_files, "--at", 1, "--require-certified", "100%")
    assert run.status == 2
    assert run.err.endswith("Error: standard output: cannot be written: No space left on device.\n")


@needs_full_device
@pytest.mark.parametrize("option", ["--help", "--version"])
def test_python_adds_nothing_as_it_exits(option, closed_pipe):
    run = in_a_process("-m", "fannet", option, stdout=closed_pipe)
    assert (run.returncode, run.stderr) == (0, "")
    with Path("/dev/full").open("w") as full:
        run = in_a_process("-m", "fannet", option, stdout=full)
    assert (run.returncode, len(run.stderr.splitlines())) == (2, 1)


def raising(error):
    def fail(*_):
        raise error from KeyError(SECRET)

    return fail


@pytest.mark.parametrize("place", ["fannet.study.study.prepare", "fannet.cli.import_module"])
@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (ValueError(SECRET), 3, "in fail"),
        (EOFError(SECRET), 3, "EOFError"),
        (ImportError("No module named 'onnx'"), 3, "No module named 'onnx'"),
        (OSError(errno.EPIPE, "Broken pipe"), 2, "Broken pipe"),
        (MemoryError(), 2, "Error: MemoryError"),
        (KeyboardInterrupt(), 130, "Interrupted."),
    ],
)
def test_an_unexpected_error_has_its_status_and_no_values(
    fannet, scales_files, monkeypatch, place, error, status, words
):
    monkeypatch.delenv("FANNET_DEBUG", raising=False)
    monkeypatch.setattr(place, raising(error))
    run = fannet("tolerance", *scales_files)
    assert run.status == status
    assert words in run.err
    assert SECRET not in run.err


def test_the_whole_message_is_shown_on_request(fannet, monkeypatch):
    monkeypatch.setenv("FANNET_DEBUG", "1")
    monkeypatch.setattr(cli, "import_module", raising(ValueError(SECRET)))
    run = fannet("tolerance")
    assert run.status == 3
    assert f"ValueError: {SECRET}" in run.err


def test_a_thread_that_fails_prints_no_values(monkeypatch):
    monkeypatch.delenv("FANNET_DEBUG", raising=False)
    code = (
        "import threading, fannet.cli as cli\n"
        f"cli._run = lambda _: threading.Thread(target=float, args=[{SECRET!r}]).start()\n"
        "cli.main()"
    )
    err = in_a_process("-c", code).stderr
    assert "ValueError" in err
    assert SECRET not in err
