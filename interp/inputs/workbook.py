"""Excel workbooks: finds the sheet that holds the table and reads the values that the user sees."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from interp.errors import InterpError
from interp.inputs import limits
from interp.inputs.cells import Formatted, Unusable, typed_rows
from interp.inputs.grid import Header, Line, body, find_header, grid_rows
from interp.inputs.schema import Column, Row
from interp.inputs.text import unix_newlines

_EXCEL_CELL_CHARS = 32_767
_EXCEL_ROWS = 1_048_576
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]+(\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")


def workbook_rows(data: bytes, name: str, columns: Sequence[Column]) -> list[Row]:
    try:
        _check_archive(data, name)
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it would drop on saving, which is never done here.
            warnings.filterwarnings("ignore", module="openpyxl")
            header, lines = _read_table(data, name, columns)
    except InterpError:
        raise
    except Exception as error:
        # A damaged file fails in zipfile, zlib, the XML parser or openpyxl, with no common base class.
        raise InterpError(
            f"{name} is a damaged or incomplete workbook; save it again as xlsx or CSV."
        ) from error
    if header is None:
        return []
    return typed_rows(grid_rows(header, body(lines, header), columns), columns, json_in_cells=True)


def _check_archive(data: bytes, name: str) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
    if not any(re.fullmatch(r"xl/[^/]+\.xml", member.filename) for member in members):
        raise InterpError(
            f"{name} is an archive but not an xlsx workbook; unpack it or save it as xlsx or CSV."
        )
    if sum(member.file_size for member in members) > limits.MAX_UNPACKED_BYTES:
        raise InterpError(
            f"{name} unpacks to over the limit of {limits.MAX_UNPACKED_BYTES // limits.MB} MB; split it."
        )


def _open(data: bytes, *, values: bool) -> "closing[Any]":
    import openpyxl

    return closing(
        openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values, keep_links=False)
    )


def _read_table(data: bytes, name: str, columns: Sequence[Column]) -> tuple[Header | None, list[Line]]:
    with _open(data, values=True) as book:
        found = []
        for sheet in book.worksheets:
            # Some writers record a wrong extent, which would cut the table short.
            sheet.reset_dimensions()
            place = f"{name}, sheet {sheet.title!r}" if len(book.worksheets) > 1 else name
            rows = (Line(f"{place}, row {n}", row) for n, row in enumerate(sheet.values, 1))
            if header := find_header(rows, columns):
                found.append((sheet, place, header))
        if not found:
            return None, []
        fitting = [entry for entry in found if entry[2].fits]
        fitting = [entry for entry in fitting if entry[0].sheet_state == "visible"] or fitting
        if len(fitting) > 1:
            titles = " and ".join(repr(entry[0].title) for entry in fitting[:2])
            raise InterpError(f"{name}: sheets {titles} both hold such a table; hide or remove all but one.")
        sheet, place, header = fitting[0] if fitting else max(found, key=lambda entry: entry[2].score)
        if not header.fits:
            return header, []
        grid = _read_sheet(sheet, data, header.position + 1)
    return header, [Line(f"{place}, row {n}", row) for n, row in enumerate(grid, 1)]


def _read_sheet(sheet: Any, data: bytes, header_row: int) -> list[list[Any]]:
    from openpyxl.utils import column_index_from_string

    width = max(len(next(sheet.iter_rows(min_row=header_row, max_row=header_row))), 1)
    grid = []
    valueless: set[tuple[int, int]] = set()
    for y, row in enumerate(sheet.iter_rows(max_col=width)):
        if y >= _EXCEL_ROWS:
            raise ValueError("more rows than a worksheet can have")
        grid.append([_value(cell) for cell in row])
        valueless.update((y, x) for x, cell in enumerate(row) if _may_be_unsaved_formula(cell))
    # openpyxl's streaming mode reports neither merged ranges nor, beside values, formulas.
    with sheet._get_source() as source:
        xml = source.read()
    if valueless and _FORMULA.search(xml):
        with _open(data, values=False) as book:
            for y, row in enumerate(book[sheet.title].iter_rows(max_row=len(grid), max_col=width)):
                for x, cell in enumerate(row):
                    if cell.data_type == "f" and (y, x) in valueless:
                        grid[y][x] = Unusable(
                            "the formula has no saved result; open and save the workbook in a spreadsheet, "
                            "or format the cell as text."
                        )
    for letters, top, bottom in _MERGED.findall(xml):
        x = column_index_from_string(letters.decode()) - 1
        if x < width and int(top) > header_row:
            for row in grid[int(top) : int(bottom)]:
                row[x] = grid[int(top) - 1][x]
    return grid


def _may_be_unsaved_formula(cell: Any) -> bool:
    # A formula that gave "" has the type "str", and a cell that the file omits has no coordinate.
    return cell.value is None and cell.data_type != "str" and hasattr(cell, "coordinate")


def _value(cell: Any) -> Any:
    value = cell.value
    if value is None or isinstance(value, bool):
        return value
    if cell.data_type == "e":
        return Unusable(f"the cell shows the error {value}; correct it, or format it as text and retype it.")
    if isinstance(value, str):
        if len(value) == _EXCEL_CELL_CHARS:
            return Unusable("the text was cut at Excel's limit of 32,767 characters; use CSV or JSON Lines.")
        return unix_newlines(value.replace("_x000D_", "\r"))
    style = cell.number_format or ""
    if isinstance(value, int | float):
        if re.fullmatch("00+", style) and value == int(value):
            return Formatted(value, str(int(value)).zfill(len(style)))
        if re.fullmatch(r"0(\.0+)?%", style):
            return Formatted(value, f"{value:.{style.count('0') - 1}%}")
        return value
    if isinstance(value, datetime.date) and style.lower().replace("\\", "").startswith("yyyy-mm-dd"):
        return str(value) if "h" in style.lower() else str(value)[:10]
    return Unusable(
        f"the spreadsheet stored this as a date or time ({value}); format it as text and retype it."
    )
