"""Finding the table in rows of text: past a title, under its header, without the blank rows."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from fannet.data.names import counted, plain
from fannet.data.numbers import TEXT, Texts, is_number, is_word
from fannet.data.options import TableOptions
from fannet.data.table import Table, check_size
from fannet.errors import InputError

Record = tuple[int, list[str]]
"""A line or sheet row: its number, from 1, and its cells."""

HEAD = 100
"""How many records the layout is worked out from."""
_CHUNK_CELLS = 20_000
_CHUNKS_JOINED = 128  # into a block so large that freeing it gives the memory back to the system
_PANDAS_UNNAMED = re.compile(r"Unnamed: \d+")


def clean_header(cell: object) -> str:
    """A column's name on one line, or "" if it has none."""
    name = " ".join(str(cell).split())
    return "" if _PANDAS_UNNAMED.fullmatch(name) else name


def lay_out(name: str, records: Iterable[Record], word: str, options: TableOptions) -> Table:
    """The table in `records`, which messages call by `word`."""
    filled = (record for record in records if "".join(record[1]).strip())
    head = list(islice(filled, HEAD))
    if not head:
        raise InputError(f"{name}: is empty.")
    rows, notes = [[cell.strip() for cell in cells] for _, cells in head], []
    if options.no_header:
        top = next((k for k, row in enumerate(rows) if not _is_title(row)), 0)
        headers, body = [""] * len(rows[top]), head[top:]
    else:
        top = _header_position(rows)
        headers, body = [clean_header(cell) for cell in rows[top]], head[top + 1 :]
        if not _is_header(rows[top], rows[top + 1 :], options.label or "label"):
            raise InputError(
                f"{name}, {word} {head[top][0]}: holds numbers where the column names should be. "
                "If the table has no header, add --no-header."
            )
    if not body:
        raise InputError(f"{name}: has column names but no rows.")
    if top:
        notes.append(f"The table starts at {word} {head[top][0]}; the text above it was skipped.")
    if not options.no_header and _has_row_names(headers, rows[top + 1 :]):
        headers.insert(0, "")

    # Separators after the last column may come and go from line to line.
    needed = max(_length(headers), *(_length(cells[: len(headers)]) for _, cells in body))
    lines = array("q")
    blocks: list[Texts] = []
    recent: list[Texts] = []
    for chunk in _chunks(chain(body, filled), 1 + _CHUNK_CELLS // len(headers)):
        for line, cells in chunk:
            if len(cells) != len(headers):
                if len(cells) < needed or _length(cells) > len(headers):
                    raise InputError(
                        f"{name}, {word} {line}: has {counted(len(cells), 'cell')}, but {word} "
                        f"{head[top][0]} has {len(headers)}. It starts with {cells[0][:40]!r}."
                    )
                cells[:] = (cells + [""] * len(headers))[: len(headers)]
            lines.append(line)
        check_size(name, len(lines), len(headers))
        recent.append(np.array([cells for _, cells in chunk], TEXT))
        if len(recent) == _CHUNKS_JOINED:
            blocks.append(np.concatenate(recent))
            recent.clear()
    columns, untidied = [], {}
    for k in range(len(headers)):
        written = np.concatenate([block[:, k] for block in blocks + recent])
        columns.append(np.strings.strip(written))
        if (columns[k] != written).any():
            untidied[k] = written
    while not headers[-1] and (columns[-1] == "").all():
        del headers[-1], columns[-1]
    return Table(
        name,
        tuple(headers),
        tuple(columns),
        np.array(lines),
        word,
        notes=tuple(notes),
        untidied=untidied,
    )


def _chunks(records: Iterator[Record], size: int) -> Iterator[list[Record]]:
    return iter(lambda: list(islice(records, size)), [])


def _filled(row: Sequence[str]) -> int:
    return len(row) - row.count("")


def _length(row: Sequence[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    return next((k for k in range(len(row), 0, -1) if row[k - 1].strip()), 0)


def _is_title(row: Sequence[str]) -> bool:
    return _filled(row) == 1 and is_word("".join(row))


def _header_position(rows: Sequence[list[str]]) -> int:
    """The first well-filled row, unless a fuller row of names follows it."""
    widest = max(map(_filled, rows))
    top = next(k for k, row in enumerate(rows) if 2 * _filled(row) > widest or _is_data(row))
    for k in range(top + 1, len(rows) - 1):
        if any(map(is_number, rows[k])):
            break
        if _filled(rows[k]) > _filled(rows[top]):
            top = k
    return top


def _is_data(row: Sequence[str]) -> bool:
    """Whether a sparse row is one with missing cells, rather than a title."""
    return _filled(row) > 1 and not any(map(is_word, row))


def _is_header(row: list[str], below: Sequence[list[str]], label: str) -> bool:
    """Whether `row` names the columns. Some names may be numbers, as wavelengths are."""
    numbers = sum(map(is_number, row))
    if not numbers or any(is_word(cell) and plain(cell) == plain(label) for cell in row):
        return True
    counting = [cell for cell in row if cell]
    if len(counting) > 3 and counting == [str(k) for k in range(len(counting))]:
        return True  # pandas's names for the columns of an array
    over_numbers = [
        k
        for k, cell in enumerate(row)
        if is_word(cell) and any(is_number(other[k]) for other in below[:5] if k < len(other))
    ]
    return len(over_numbers) >= numbers or len(row) - 1 in over_numbers


def _has_row_names(headers: list[str], rows: Sequence[list[str]]) -> bool:
    """Whether each row starts with a name that has no header cell, as R writes tables."""
    if any(len(row) != len(headers) + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    names = {row[0] for row in rows}
    return len(names) == len(rows) and all(name.isdecimal() or is_word(name) for name in names)
