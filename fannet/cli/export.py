"""`fannet export`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from fannet.cli.shared import Data, Model, shared_options
from fannet.data.options import TableOptions
from fannet.study.options import Options

Row = Annotated[int, typer.Option(metavar="R", help="The row, counted from 0.")]
Level = Annotated[str, typer.Option(metavar="P", help="The noise level.")]
Format = Annotated[
    str,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help="smv (for NuSMV, on whole steps), nuxmv, smt2 (for z3) or vnnlib.",
    ),
]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write here, and not to standard output.")
]
Network = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="For vnnlib: write the model's scores as a plain ONNX network here, for the property "
        "to speak of.",
    ),
]

_MODEL_AND_NOISE = (
    "no_label classes threshold features fixed noise noise_file spread_from step grid"
)


@shared_options(only=[*(field.name for field in fields(TableOptions)), *_MODEL_AND_NOISE.split()])
def run(
    model: Model,
    data: Data,
    *,
    row: Row,
    level: Level,
    form: Format,
    out: Out = None,
    network: Network = None,
    options: Options,
) -> None:
    """Write "can this noise change this row's label?" as a file that an outside solver decides."""
    from fannet.interchange.exporting import export_query

    text = export_query(model, data, options, row, level, form, out, network)
    if out is None:
        print(text, end="", flush=True)
