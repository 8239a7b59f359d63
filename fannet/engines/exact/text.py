"""Names and numbers as the solvers' languages write them. Users' text goes in comments only."""

from collections.abc import Iterable
from decimal import Decimal

from fannet.regions.box import Box


def unit_name(box: Box, unit: int) -> str:
    """`x3` for an input, and `h0` for the first ReLU."""
    inputs = len(box.lower)
    return f"x{unit}" if unit < inputs else f"h{unit - inputs}"


def digits(number: int) -> str:
    """`str(number)`, without Python's limit on its length."""
    return f"{Decimal(number):f}"


def comments(mark: str, lines: Iterable[str]) -> list[str]:
    """Each of `lines` as one comment line of printable ASCII, whatever it holds."""
    return [f"{mark} {line.encode('unicode_escape').decode()[:400]}".rstrip() for line in lines]
