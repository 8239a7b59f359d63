"""`fannet demo`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fannet.auditing.options import AuditOptions
from fannet.cli.audit import Full, audit_and_print
from fannet.cli.shared import AsJson, shared_options
from fannet.files import bundled_folder

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the report.")]


@shared_options(only=("at", "max_noise", "jobs"))
def run(
    *,
    options: AuditOptions,
    out: Out = Path("fannet-demo"),
    full: Full = False,
    as_json: AsJson = False,
) -> None:
    """Audit a bundled ECG model under an example error sheet, by sex and age, with a report."""
    folder = bundled_folder("models") / "ecg"
    options = replace(
        options,
        noise_file=folder / "errors.csv",
        about=folder / "about.txt",
        group=("sex", "age:50"),
        positive="arrhythmia",
        out=out,
    )
    audit_and_print(folder / "model.onnx", folder / "test.csv", options, as_json=as_json, full=full)
    logging.getLogger("fannet").info(
        "The demo's error limits are examples. For your own model: fannet audit MODEL DATA "
        "--noise-file SHEET --out DIR"
    )
