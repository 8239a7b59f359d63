import json
import subprocess
import sys

import fannet as package
from fannet.cli import COMMANDS

HELP_IMPORTS = """
import sys
from contextlib import suppress
from fannet.cli import COMMANDS, main
for command in [[], *([name] for name in COMMANDS)]:
    with suppress(SystemExit):
        main([*command, "--help"])
sys.exit(" ".join({"numpy", "pandas", "onnx", "numba"} & set(sys.modules)) or 0)
"""


def test_help_loads_no_numerical_library():
    run = subprocess.run([sys.executable, "-c", HELP_IMPORTS], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert all(f"Usage: fannet {name}" in run.stdout for name in COMMANDS)


def test_version_and_unknown_commands(fannet):
    assert fannet("--version").out == f"fannet {package.__version__}\n"
    assert fannet("tolerence").status == 2


def test_inspect_a_model_alone(fannet, scales_files):
    words = fannet("inspect", scales_files[0]).words
    assert "Classes left and right" in words
    assert "native yes" in words


def test_inspect_a_model_with_its_table(fannet, scales_files):
    assert "Accuracy 4 of 5 rows (80%)" in fannet("inspect", *scales_files).words
    record = json.loads(fannet("inspect", *scales_files, "--json").out)
    assert record["columns"]["matched_by"] == "name"
    assert record["predicted"] == ["left", "right", "right", "right", "left"]
