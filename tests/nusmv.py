"""The `nusmv` fixture. A test module asks for it with `pytest_plugins = ["tests.nusmv"]`.

PYTEST_DONT_REWRITE: modules import this before pytest loads it as a plugin.
"""

import subprocess

import pytest

from fannet.engines.smv.install import find_nusmv, install_nusmv, wheel_for_this_machine
from tests.prerequisites import require


@pytest.fixture(scope="session")
def nusmv():
    """The command that runs NuSMV. Installing is atomic, so parallel workers may all do it."""
    if find_nusmv() is None:
        require(wheel_for_this_machine(), "NuSMV is not on the path, and has no wheel for here")
        install_nusmv()
    return find_nusmv()


@pytest.fixture
def engine_name(request):
    """An indirect parameter that names an engine, and sets up NuSMV if that is needed."""
    if request.param == "smv":
        request.getfixturevalue("nusmv")
    return request.param


def engines(*names):
    return pytest.mark.parametrize("engine_name", names, indirect=True)


def check_model(command, path):
    """What NuSMV prints for the command that an exported file names."""
    arguments = [*command, "-bmc", "-bmc_length", "0", str(path)]
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
