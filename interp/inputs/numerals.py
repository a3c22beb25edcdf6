"""Numbers as people write them: decimal commas, thousands separators and percentages."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from interp.errors import InterpError
from interp.inputs.schema import quote

# Listed, because Unicode's own folding (NFKC) would also turn 10² into 102.
_SPELLINGS = str.maketrans("０１２３４５６７８９．，％＋－−’\u00a0\u202f\u2009", "0123456789.,%+--'   ")
_NUMBER = re.compile(r"([+-]?)([\d.,' ]{0,400}[\d.,])([eE][+-]?\d{1,4})? ?(%?)")
# The digits of a number for each decimal mark. Text that fits both, differently, is ambiguous.
_DIGITS = {
    ".": re.compile(r"(?=.*\d)(\d*|[1-9]\d{0,2}([,' ])\d{3}(?:\2\d{3})*)(?:\.(\d*))?"),
    ",": re.compile(r"(?=.*\d)(\d*|[1-9]\d{0,2}([.' ])\d{3}(?:\2\d{3})*)(?:,(\d+))?"),
}


def _readings(text: str) -> dict[str, Decimal]:
    """The value of `text` under each decimal mark that it fits."""
    if not (match := _NUMBER.fullmatch(text.translate(_SPELLINGS).strip())):
        return {}
    sign, digits, exponent, percent = match.groups("")
    power = int(exponent[1:] or 0) - 2 * bool(percent)
    readings = {}
    for mark, pattern in _DIGITS.items():
        if parts := pattern.fullmatch(digits):
            whole, separator, decimals = parts.groups("")
            if not (exponent and separator):  # nobody groups thousands in scientific notation
                readings[mark] = Decimal(f"{sign}0{whole.replace(separator, '')}.{decimals}e{power}")
    return readings


def decimal_mark(cells: Iterable[Any], delimiter: str) -> str | None:
    """The decimal mark that settles "1.234" and "1,234" in a table, or None if its cells leave doubt."""
    written = (_readings(cell) for cell in cells if isinstance(cell, str))
    seen = {mark for readings in written if len(readings) == 1 for mark in readings}
    if not seen:
        return None if delimiter == ";" else "."
    return seen.pop() if len(seen) == 1 else None


def parse_number(text: str, mark: str | None) -> Decimal:
    """The exact value of `text`. A lone separator before three digits counts only as the decimal `mark`."""
    readings = _readings(text)
    values = sorted(set(readings.values()), key=abs)
    if len(values) == 1:
        return values[0]
    if not values:
        raise InterpError(f"{quote(text)} is not a number; write one such as 12 or 0.85.")
    if mark and mark in text:
        return readings[mark]
    raise InterpError(
        f"{quote(text)} could mean {values[0]:f} or {values[1]:f}; "
        "drop the thousands separator, or add a final 0 to the decimals."
    )
