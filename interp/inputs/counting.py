"""Counting a text's rows without parsing them, so that a table over the limit is refused at once.

These counts can fall short on odd files. The readers then stop at the limit themselves.
"""

import numpy as np

from interp.inputs import limits


def _outside_quotes(data: bytes) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    if b'"' not in data:
        return codes
    quoted = np.logical_xor.accumulate(codes == ord('"'))
    return codes[~quoted]


def check_delimited(text: str, name: str, delimiter: str, above: int) -> None:
    """`above` lines, the header among them, come before the rows."""
    if text.count("\n") + 1 - above > limits.MAX_ROWS:
        contents = text.encode().translate(None, delete=f"{delimiter} ".encode())
        is_break = _outside_quotes(contents + b"\n") == ord("\n")
        ends_filled_line = is_break[1:] & ~is_break[:-1]
        limits.check_rows(ends_filled_line.sum() - above, name)


def check_json(text: str, name: str) -> None:
    """The rows are the outermost objects, or those directly inside a single one."""
    if text.count("{") > limits.MAX_ROWS:
        unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
        other_bytes = bytes(set(range(256)) - set(b'"{}'))
        braces = _outside_quotes(unescaped.translate(None, delete=other_bytes))
        opens, closes = braces == ord("{"), braces == ord("}")
        depths = np.cumsum(opens.astype(np.int8) - closes, dtype=np.int32)[opens]
        outermost, inside = (depths == 1).sum(), (depths == 2).sum()
        limits.check_rows(outermost if outermost > 1 else inside, name)
