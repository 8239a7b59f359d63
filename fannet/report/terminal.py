"""Showing results, warnings and progress in a terminal. Users' text is never taken as markup."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text as Styled

from fannet.report.document import Block, Grid, Text, printable

_STYLES = {"title": "bold", "heading": "bold", "warning": "bold red", "plain": "", "item": ""}
_WIDEST = 100
_BAR_AFTER_SECONDS = 0.7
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
    return Padding(table, (0, 0, 0, 2), expand=False)


@contextmanager
def progress_bar(doing: str, things: str = "rows") -> Iterator[Callable[[int, int], None]]:
    """Yield a function to tell how many of how many `things` are done. Quick work shows nothing.

    Where standard error is not a terminal, a line now and then takes the place of the bar.
    """
    if not sys.stderr.isatty():
        yield _occasional_lines(doing, things)
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (doing, BarColumn(), MofNCompleteColumn(" of "), things, TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = bar.add_task(doing, total=None)
    delay = threading.Timer(_BAR_AFTER_SECONDS, bar.start)
    delay.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        delay.cancel()
        delay.join()
        bar.stop()


def _occasional_lines(doing: str, things: str) -> Callable[[int, int], None]:
    last = time.monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_EVERY_SECONDS:
            last = time.monotonic()
            logging.getLogger("fannet").info(f"{doing}: {done:,} of {total:,} {things}")

    return tell
