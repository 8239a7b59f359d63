"""`fannet install-nusmv`."""

from fannet.report.document import printable


def run() -> None:
    """Fetch NuSMV with pip, check its hash, and keep it in your cache folder for --engine smv."""
    from fannet.engines.smv.install import install_nusmv

    print(f"NuSMV is ready for --engine smv. To run it yourself: {printable(str(install_nusmv()))}")
