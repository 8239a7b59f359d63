"""Showing results, warnings and progress in a terminal. Users' text is never taken as markup."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text as Styled

from fannet.certifying.progress import Meter
from fannet.report.document import Block, Grid, Text, printable

_STYLES = {"title": "bold", "heading": "bold", "warning": "bold red", "plain": "", "item": ""}
_WIDEST = 100
_BAR_AFTER_SECONDS = 0.7
_BAR_EVERY_SECONDS = 0.25
_LOG_EVERY_SECONDS = 15.0


def show(blocks: Iterable[Block]) -> None:
    """Print to standard output."""
    console = Console()
    console.width = min(console.width, _WIDEST) if console.is_terminal else _WIDEST
    previous: Block | None = None
    with console.capture() as captured:
        for block in blocks:
            if previous is not None and not _belongs_to(block, previous):
                console.print()
            console.print(_rendered(block))
            previous = block
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _belongs_to(block: Block, previous: Block) -> bool:
    if isinstance(block, Grid):
        return isinstance(previous, Text) and previous.role in ("heading", "item")
    return block.role == "item" and isinstance(previous, Text)


def _rendered(block: Block) -> RenderableType:
    if isinstance(block, Text):
        text = Styled(printable(block.text), _STYLES[block.role], overflow="fold")
        return Padding(text, (0, 0, 0, 2), expand=False) if block.role == "item" else text
    table = Table(box=None, show_header=bool(block.headers), header_style="underline")
    table.pad_edge = False
    for k, side in enumerate(block.align):
        header = Styled(printable(block.headers[k]) if block.headers else "")
        table.add_column(header, justify="left" if side == "<" else "right", overflow="fold")
    for row in block.rows:
        table.add_row(*(Styled(printable(cell)) for cell in row))
    if block.caption:
        return Group(Styled(printable(block.caption)), Padding(table, (0, 0, 0, 2), expand=False))
    return Padding(table, (0, 0, 0, 2), expand=False)


@contextmanager
def progress_bar(doing: str, things: str = "rows") -> Iterator[Meter]:
    """Yield a function to tell how many of how many `things` are done. Quick work shows nothing.

    The display goes by the clock, whether or not anything finishes. Where standard error is not a
    terminal, a line now and then takes the place of the bar.
    """
    meter, over = Meter(), threading.Event()
    display = _draw_bar if sys.stderr.isatty() else _log_lines
    thread = threading.Thread(target=display, args=(doing, things, meter, over), daemon=True)
    thread.start()
    try:
        yield meter
    finally:
        over.set()
        thread.join()


def _draw_bar(doing: str, things: str, meter: Meter, over: threading.Event) -> None:
    if over.wait(_BAR_AFTER_SECONDS):
        return
    from rich.progress import BarColumn, Progress

    columns = (doing, BarColumn(12), "{task.description}")
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task("", total=None)
        while not over.is_set():
            told = progress_text(meter, things)
            bar.update(
                task, completed=meter.done, total=meter.total, description=told, refresh=True
            )
            over.wait(_BAR_EVERY_SECONDS)


def _log_lines(doing: str, things: str, meter: Meter, over: threading.Event) -> None:
    while not over.wait(_LOG_EVERY_SECONDS):
        logging.getLogger("fannet").info(f"{doing}: {progress_text(meter, things)}")


def progress_text(meter: Meter, things: str) -> str:
    if meter.total is None:
        return "starting"
    told = f"{meter.done:,} of {meter.total:,} {things}"
    if open_rows := meter.open_rows:
        told += f"; {open_rows:,} open by {meter.open_levels / open_rows:.1f} levels on average"
        if meter.budget and meter.budget.limited:
            told += f"; {meter.budget.whole.left:,.0f} s left"
    return told
