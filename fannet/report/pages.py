"""Filling the HTML templates. Whatever is put into one is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import fannet
from fannet.study.study import Study


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fannet.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def render(template: str, study: Study, **values: Any) -> str:
    """A page about `study`. It names files without their folders, since it may be handed on."""
    names = {"model": Path(study.model.name).name, "data": Path(study.table.name).name}
    return (
        _environment().get_template(template).render(version=fannet.__version__, **names, **values)
    )
