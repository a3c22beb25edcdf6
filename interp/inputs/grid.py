"""Finds the table in rows of cells, as a CSV file or a worksheet gives them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from interp.inputs import limits
from interp.inputs.schema import Column, MissingColumnError, Row, candidates, fits, header_key, locate


class Line(NamedTuple):
    where: str
    cells: Sequence[Any]


class Header(NamedTuple):
    score: tuple[bool, int, int]
    """Whether it has the required columns, how many wanted ones it has, and its filled cells."""
    position: int
    line: Line
    gave_up: bool = False
    """Whether the search stopped at the limit of title rows."""

    @property
    def fits(self) -> bool:
        return self.score[0]


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def find_header(lines: Iterable[Line], columns: Sequence[Column]) -> Header | None:
    """The first line that names the required columns, or else the likeliest header to complain about."""
    seen: list[Header] = []
    width_above = 0
    for position, line in enumerate(lines):
        if width := filled(line.cells):
            matches = len(candidates(line.cells, columns))
            # One matching word under a row as wide as its own is a value in some other table.
            if matches > 1 or width > width_above:
                header = Header((fits(line.cells, columns), matches, width), position, line)
                # A lone word may be a title, such as "Text" above "id,text", so the next line gets a say.
                if seen and seen[-1].fits:
                    return header if header.fits and width > 1 else seen[-1]
                if header.fits and width > 1:
                    return header
                seen.append(header)
            elif seen[-1].fits:
                break
            else:
                seen.append(Header((False, 0, 0), position, line))
            if len(seen) > limits.MAX_TITLE_ROWS:
                return max(seen, key=lambda header: header.score)._replace(gave_up=True)
        width_above = width
    return max(seen, key=lambda header: header.score, default=None)


def require_header(header: Header, columns: Sequence[Column]) -> dict[str, int]:
    """As `locate`. If no header was found, it may lie beyond the title rows that were searched."""
    try:
        return locate(header.line.cells, columns, header.line.where)
    except MissingColumnError as error:
        if not header.gave_up or header.score[1]:
            raise
        raise MissingColumnError(
            f"{error} If the header comes later, remove the rows above it: the limit is {limits.MAX_TITLE_ROWS}."
        ) from None


def body(lines: Sequence[Line], header: Header) -> list[Line]:
    """The lines under the header, less empty ones and the repeats of it that joining files leaves."""
    keys = [header_key(cell) for cell in header.line.cells]

    def repeats_header(line: Line) -> bool:
        return filled(line.cells) == filled(keys) > 1 and all(
            header_key(cell) == key for cell, key in zip(line.cells, keys, strict=False)
        )

    return [line for line in lines[header.position + 1 :] if filled(line.cells) and not repeats_header(line)]


def grid_rows(header: Header, lines: Iterable[Line], columns: Sequence[Column]) -> Iterator[Row]:
    positions = require_header(header, columns)
    return (
        Row({name: cells[i] for name, i in positions.items() if i < len(cells)}, where)
        for where, cells in lines
    )
