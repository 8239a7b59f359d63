"""`fannet inspect`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from fannet.cli.shared import AsJson, Model, print_result, shared_options
from fannet.data.options import TableOptions
from fannet.study.options import Options

MaybeData = Annotated[
    Path | None, typer.Argument(metavar="[DATA]", help="A table to match to the model.")
]


@shared_options(
    only=[*(field.name for field in fields(TableOptions)), "no_label", "classes", "threshold"]
)
def run(model: Model, data: MaybeData = None, *, options: Options, as_json: AsJson = False) -> None:
    """Show a model's layers, inputs and classes, how a table matches it, and its accuracy."""
    from fannet.study.inspection import inspect_model

    print_result(inspect_model(model, data, options), as_json)
