"""CSV and TSV: the delimiter is the one under which the header names the wanted columns."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from interp.errors import InterpError
from interp.inputs import limits
from interp.inputs.cells import typed_rows
from interp.inputs.counting import check_delimited
from interp.inputs.grid import Header, Line, body, filled, find_header, grid_rows, is_blank, require_header
from interp.inputs.schema import Column, Row, quote

_SEP_LINE = re.compile(r'"?sep=([^\n"])"?[,;\t ]*\n', re.IGNORECASE)


def has_header(text: str, name: str, columns: Sequence[Column]) -> bool:
    header = _best_header(text, name, columns)[1]
    return header is not None and header.fits


def delimited_rows(text: str, name: str, columns: Sequence[Column]) -> list[Row]:
    delimiter, header = _best_header(text, name, columns)
    if header and header.fits:
        check_delimited(text, name, delimiter, header.position + 1)
        text = _unpadded(text, delimiter, header)
    elif header:  # before all of a long file is read for nothing
        require_header(header, columns)
    lines = list(_lines(text, name, delimiter, header))
    if header is None:
        return []
    require_header(header, columns)
    data = body(lines, header)
    _check_widths(header, data, delimiter)
    return typed_rows(grid_rows(header, data, columns), columns, delimiter=delimiter, json_in_cells=True)


def _best_header(text: str, name: str, columns: Sequence[Column]) -> tuple[str, Header | None]:
    declared = _SEP_LINE.match(text)
    # A one-column file scores alike under all, so the first is the one that its name promises.
    delimiters = declared[1] if declared else "\t,;|" if name.lower().endswith((".tsv", ".tab")) else ",;\t|"
    found = [(each, find_header(_readable_lines(text, name, each), columns)) for each in delimiters]
    return max(found, key=lambda pair: (*pair[1].score[:2], *_tie_break(pair[1])) if pair[1] else ())


def _tie_break(header: Header) -> tuple[int, int]:
    return -header.position if header.fits else 0, header.score[2]


def _readable_lines(text: str, name: str, delimiter: str) -> Iterator[Line]:
    with suppress(InterpError):
        yield from _lines(text, name, delimiter, None, lenient=True)


def _lines(
    text: str, name: str, delimiter: str, header: Header | None, *, lenient: bool = False
) -> Iterator[Line]:
    # The csv module has only a process-wide limit, and its default of 128 kB is less than a long prompt.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_FILE_BYTES))
    # Spreadsheets hide a sep= line, so it counts as a line but not as a row.
    hidden = int(bool(_SEP_LINE.match(text)))
    source = (match[0] for match in re.finditer(r".*\n|.+", text))
    if hidden:
        next(source)
    reader = csv.reader(
        source, delimiter=delimiter, strict=not lenient, skipinitialspace=lenient and delimiter != " "
    )
    row = 0
    while True:
        row, line = row + 1, reader.line_num + hidden + 1
        where = f"{name}, row {row}" + (f" (line {line})" if line != row else "")
        try:
            yield Line(where, next(reader))
        except StopIteration:
            return
        except csv.Error:
            rest = "".join(io.StringIO(text).readlines()[line - 1 : reader.line_num + hidden])
            raise InterpError(
                f"{where}{_broken_column(rest, delimiter, header)}: a quote is not closed at the end of its "
                'cell; wrap the whole cell in quotes and write each quote inside it twice ("").'
            ) from None


def _cell_pattern(delimiter: str) -> str:
    return rf'(?:"[^"]*+(?:""[^"]*+)*+"|(?!")[^{re.escape(delimiter)}\n]*+)'


def _broken_column(row: str, delimiter: str, header: Header | None) -> str:
    sound_cell = re.compile(_cell_pattern(delimiter) + re.escape(delimiter))
    index = position = 0
    while match := sound_cell.match(row, position):
        index, position = index + 1, match.end()
    names = header.line.cells if header and header.fits else ()
    return f", column {quote(names[index]) if index < len(names) else index + 1}"


def _unpadded(text: str, delimiter: str, header: Header) -> str:
    """Drops the space of a file typed as "a, b". Unless all delimiters have it, a space is the cell's own."""
    if len(header.line.cells) < 2 or delimiter + " " not in text:
        return text
    cell = re.compile(rf"(^|{re.escape(delimiter)})( *+)({_cell_pattern(delimiter)})", re.MULTILINE)
    first, second = (re.escape(name) for name in header.line.cells[:2])
    start = re.search(rf'^ *"?{first}"?{re.escape(delimiter)} +"?{second}', text, re.MULTILINE)
    if not start or any(m[1] and m[3] and not m[2] for m in cell.finditer(text, start.start())):
        return text

    def unpad(match: re.Match[str]) -> str:
        return (
            match[1] + ("" if match[3].startswith('"') else match[2][1:]) + match[3] if match[1] else match[0]
        )

    return text[: start.start()] + cell.sub(unpad, text[start.start() :])


def _check_widths(header: Header, data: Sequence[Line], delimiter: str) -> None:
    names = header.line.cells
    named = max(i for i, name in enumerate(names) if not is_blank(name)) + 1
    # Some exporters end every row but the header with a delimiter. A comma in unquoted prose also adds
    # a cell, but leaves one that starts with a space.
    terminated = len(data) > 1 and all(
        len(cells) == len(names) + 1 and not cells[-1] and not any(cell.startswith(" ") for cell in cells)
        for _, cells in data
    )
    for where, cells in () if terminated else data:
        count = f"the row has {len(cells)} cell{'s' * (len(cells) > 1)} but the header has {named}"
        if len(cells) < named:
            raise InterpError(
                f"{where}, column {quote(names[len(cells)])}: {count}; add the missing cells, "
                "or wrap a cell that holds a line break in quotes."
            )
        if len(cells) > len(names) or (len(cells) < len(names) and filled(cells[named:])):
            raise InterpError(
                f"{where}, column {named + 1}: {count}; wrap any cell that holds {delimiter!r} in quotes."
            )
