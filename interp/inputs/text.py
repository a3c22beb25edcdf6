"""From bytes to text. chardet names the encoding, and what cannot be the user's text is refused."""

import re

from interp.errors import InterpError
from interp.inputs.paths import PathLike, as_path, read_bytes

# Offered more code pages, a detector takes short Windows-1252 files for them.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# A terminal's colour codes and the Ctrl-Z that ends a DOS file would make a short text look binary.
_BLANK_CONTROLS = bytes.maketrans(b"\x1a\x1b", b"  ")
# Almost any bytes are valid Windows-1252, so a file in another encoding shows only by how it then reads.
_MOJIBAKE = re.compile(
    r"""[À-ÿ]{4} | [^\x00-\x7f]{6}                          # Cyrillic, Greek and East Asian code pages
    | [a-z][ƒ‡ˆ‰ŠŽŸ˜] | [a-z][‚„†¢£¤¥§³¹¼½¾À-ÖØ-Þ][a-z]     # Mac, DOS and Central European ones
    | [Â-Å][^\x00-\x7fÀ-ÿ] | [â-ð][^\x00-\x7fÀ-ÿ]{2}        # UTF-8, in a file that mixes the two
    """,
    re.VERBOSE,
)


def read_text(path: PathLike) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with every line ending as \\n."""
    file = as_path(path)
    return decode(read_bytes(file), file.name)


def decode(data: bytes, name: str) -> str:
    import chardet

    sample = data.translate(_BLANK_CONTROLS)
    found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(data) + 1, compat_names=False)
    try:
        text = data.decode(found["encoding"]) if found["encoding"] else None
    except UnicodeDecodeError as error:
        raise InterpError(f"{name} cannot be decoded ({error}); save the file as UTF-8.") from None
    if text is None or "\0" in text or text.startswith(("%PDF-", "{\\rtf")):
        raise InterpError(f"{name} holds binary data or is not plain text; save the file as UTF-8.")
    if found["encoding"] == "cp1252" and (odd := _MOJIBAKE.search(text)):
        line = text.count("\n", 0, odd.start()) + 1
        raise InterpError(f"{name}, line {line}: the encoding is unknown or mixed; save the file as UTF-8.")
    text = unix_newlines(text.lstrip("\ufeff").removesuffix("\x1a"))
    if not text.strip():
        raise InterpError(f"{name} is empty; check that it was saved and is the right file.")
    return text


def unix_newlines(text: str) -> str:
    # \r\r\n is what Python's csv module writes on Windows to a file opened without newline="".
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
