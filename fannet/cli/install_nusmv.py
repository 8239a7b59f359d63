"""`fannet install-nusmv`."""

from fannet.engines.registry import install_solver
from fannet.report.document import printable


def run() -> None:
    """Fetch NuSMV with pip, check its hash, and keep it in your cache folder for --engine smv."""
    path = printable(str(install_solver("smv")))
    print(f"NuSMV is ready for --engine smv. To run it yourself: {path}")
