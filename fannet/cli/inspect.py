"""`fannet inspect`."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from fannet.cli.shared import AsJson, Model, print_result, shared_options
from fannet.data.options import TableOptions
from fannet.study.options import Options

MaybeData = Annotated[
    Path | None, typer.Argument(metavar="DATA", help="A table to match to the model.")
]

BlankSheet = Annotated[
    Path | None,
    typer.Option("--save-noise", metavar="FILE", help="Write a blank error sheet for the model."),
]

_MODEL_AND_NOISE = "no_label scaler skip_incomplete classes threshold noise_file max_events"


@shared_options(only=[*(field.name for field in fields(TableOptions)), *_MODEL_AND_NOISE.split()])
def run(
    model: Model,
    data: MaybeData = None,
    *,
    blank_sheet: BlankSheet = None,
    options: Options,
    as_json: AsJson = False,
) -> None:
    """Show a model's layers, inputs and classes, and how a table and an error sheet match it."""
    from fannet.study.inspection import inspect_model, save_blank_sheet

    found = inspect_model(model, data, options)
    if blank_sheet is not None:
        save_blank_sheet(found, blank_sheet.expanduser())
        logging.getLogger("fannet").info(f"Wrote {blank_sheet}. Fill it in, for --noise-file.")
    print_result(found, as_json)
