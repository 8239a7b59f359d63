"""Print a benchmark's table, and with `--write` put it in the manual.

A page has a pair of markers for each table: `<!-- table NAME -->` and `<!-- end NAME -->`.
"""

import argparse
from pathlib import Path

import pandas as pd

from fannet.files import write_file

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
REPRODUCTION = PAGE.with_name("reproduction.md")


def add_write_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--write", action="store_true", help="replace the table in the manual")


def show(name: str, table: pd.DataFrame, write: bool, page: Path = PAGE) -> None:
    """Print `table` as Markdown. With `write`, it also replaces the page's table of that name."""
    text = _markdown(table)
    print(text)
    if not write:
        return
    start, end = f"<!-- table {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text("utf-8").partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{page}: needs {start} and then {end}.")
    write_file(page, f"{before}{start}\n\n{text}\n\n{end}{after}", public=True)


def _markdown(table: pd.DataFrame) -> str:
    rule = "|---|" + "--:|" * (len(table.columns) - 1)
    head, *body = (
        f"| {' | '.join(map(_cell, line))} |"
        for line in [table.columns, *table.itertuples(index=False)]
    )
    return "\n".join([head, rule, *body])


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
