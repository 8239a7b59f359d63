"""How long a command takes with an empty cache, and then again.

    python -m benchmarks.first_run

The first time is by the wall clock, so it needs two idle cores. CPU time includes the processes
that compile aside.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import pandas as pd

from benchmarks import tables
from fannet.files import bundled_folder
from fannet.importers.writer import dense_model


def timed(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds by the wall clock, and of CPU."""
    settings = os.environ | {"FANNET_CACHE_DIR": str(folder / "cache")}
    before, started = os.times(), perf_counter()
    subprocess.run(
        [sys.executable, "-m", "fannet", *command],
        cwd=folder,
        env=settings,
        check=True,
        capture_output=True,
    )
    seconds, after = perf_counter() - started, os.times()
    return seconds, sum(after[2:4]) - sum(before[2:4])


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    lines = []
    linear = dense_model([[[1.0, 0.0], [0.0, 1.0]]], [[0.0, 0.0]])
    network = bundled_folder("models") / "breast_cancer"
    files = [str(network / "model.onnx"), str(network / "test.csv")]
    commands = {
        "`fannet demo`": ["demo"],
        "`fannet tolerance`, a linear model": ["tolerance", "linear.onnx", "rows.csv"],
        "`fannet audit`, a network": ["audit", *files, "--group", "mean_texture:19"],
    }
    for title, command in commands.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "linear.onnx").write_bytes(linear.SerializeToString())
            (folder / "rows.csv").write_text("a,b,label\n12,10,0\n10,13,1\n")
            first, second = timed(command, folder), timed(command, folder)
        lines.append([title, *first, second[0]])
    headers = ["Command", "First run, s", "First run, CPU s", "Second run, s"]
    tables.show(pd.DataFrame(lines, columns=headers))


if __name__ == "__main__":
    main()
