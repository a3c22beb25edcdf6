"""Counting a text's rows without parsing them, so that a table over the limit is refused at once.

These counts can fall short on odd files. The readers then stop at the limit themselves.
"""

import numpy as np

from interp.errors import InterpError
from interp.inputs import limits


def check_rows(count: int, where: str) -> None:
    if count > limits.MAX_ROWS:
        raise InterpError(f"{where}: the table is over the limit of {limits.MAX_ROWS:,} rows; split it.")


def _outside_quotes(data: bytes) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    return codes[~np.logical_xor.accumulate(codes == ord('"'))] if b'"' in data else codes


def check_delimited(text: str, name: str, delimiter: str, above: int) -> None:
    """`above` lines, the header among them, come before the rows."""
    if text.count("\n") + 1 - above > limits.MAX_ROWS:
        is_break = _outside_quotes(text.encode().translate(None, f"{delimiter} ".encode()) + b"\n") == ord(
            "\n"
        )
        check_rows(int((is_break[1:] & ~is_break[:-1]).sum()) - above, name)


def check_json(text: str, name: str) -> None:
    """The rows are the outermost objects, or those directly inside a single one."""
    if text.count("{") > limits.MAX_ROWS:
        data = text.encode()
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
        braces = _outside_quotes(data.translate(None, bytes(set(range(256)) - set(b'"{}'))))
        opens = braces == ord("{")
        depth = np.cumsum(opens.astype(np.int8) - (braces == ord("}")), dtype=np.int32)[opens]
        outermost, inside = (int((depth == level).sum()) for level in (1, 2))
        check_rows(outermost if outermost > 1 else inside, name)
