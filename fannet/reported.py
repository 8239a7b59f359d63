"""The base class of results. They hold numbers; `fannet.report` has their words, JSON and HTML.

A result names its module of `fannet.report`, which is imported when it is first needed. That
module registers a function for each form that the result has:

    @as_record.register(ToleranceResult)
    def tolerance_record(result: ToleranceResult) -> Record: ...
"""

from collections.abc import Callable, Iterator
from functools import singledispatch
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, TextIO, TypeVar

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]
"""A JSON object. A long list at its top may be an iterator, so that it is never held whole."""

_Form = TypeVar("_Form")


def _form(name: str) -> Any:
    @singledispatch
    def missing(result: object, *_: object) -> Any:
        raise NotImplementedError(f"A {type(result).__name__} has no {name}.")

    return missing


as_record = _form("JSON")
as_json = _form("JSON")
as_frame = _form("table of rows")
as_blocks = _form("summary")
as_file = _form("file")
as_html = _form("HTML")
as_text: Any = singledispatch(repr)


class Reported:
    """A result that `fannet.report.<report_module>` presents."""

    report_module: ClassVar[str] = "records"

    def to_dict(self) -> Record:
        """What the command's `--json` prints."""
        record = self._as(as_record)
        return {k: list(v) if isinstance(v, Iterator) else v for k, v in record.items()}

    def write_json(self, file: TextIO, **added: Any) -> None:
        """Write `to_dict()` and the `added` keys, without holding all its rows in memory."""
        self._as(as_json, file, added)

    def to_frame(self) -> "pd.DataFrame":
        """The result's rows."""
        return self._as(as_frame)

    def summary(self) -> list[Any]:
        """The result in words and tables, as the terminal and a notebook show it."""
        return self._as(as_blocks)

    def __str__(self) -> str:
        return self._as(as_text)

    def _repr_html_(self) -> str | None:
        return self._as(as_html)

    def _as(self, form: Callable[..., _Form], *arguments: Any) -> _Form:
        import_module(f"fannet.report.{self.report_module}")
        return form(self, *arguments)
