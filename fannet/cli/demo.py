"""`fannet demo`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fannet.auditing.options import AuditOptions
from fannet.cli.audit import audit_and_print
from fannet.cli.shared import AsJson, shared_options
from fannet.files import bundled_folder

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the report.")]


@shared_options(only=("at", "max_noise", "jobs"))
def run(*, options: AuditOptions, out: Out = Path("fannet-demo"), as_json: AsJson = False) -> None:
    """Audit a bundled breast-cancer network on patients it was not trained on, with a report."""
    folder = bundled_folder("models") / "breast_cancer"
    options = replace(options, group=("mean_texture:19",), positive="malignant", out=out)
    audit_and_print(folder / "model.onnx", folder / "test.csv", options, as_json=as_json)
    logging.getLogger("fannet").info("For your own model: fannet audit MODEL DATA --out DIR")
