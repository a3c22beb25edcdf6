"""From a path to bytes, and from bytes to text."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path

from interp.errors import InterpError
from interp.inputs import limits

PathLike = str | os.PathLike[str]

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SIGNATURES = {
    b"%PDF-": "a PDF",
    b"{\\rtf": "a rich-text document",
    b"PK\x03\x04": "a zip archive or Office document",
    b"\x1f\x8b": "gzip-compressed",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_UTF8_SEQUENCE = re.compile(
    rb"[\xc2-\xc5][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}|\xf0[\x90-\xbf][\x80-\xbf]{2}"
)
# Almost any bytes decode as Windows-1252. Cyrillic, Greek and East Asian code pages give long runs of
# accented letters, and Mac, DOS and Central European ones give symbols and capitals inside words.
_NOT_WESTERN = re.compile(r"[À-ÿ]{4}|[^\x00-\x7f]{6}|[a-z][ƒ‡ˆ‰ŠŽŸ˜]|[a-z][‚„†¢£¤¥§³¹¼½¾À-ÖØ-Þ][a-z]")


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise InterpError(f"{str(path)[:80]!r} is not a file path; give the path of a file.")
    with suppress(RuntimeError):
        return Path(path).expanduser()
    return Path(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the operating system's errors about `path` into ones that name the fix."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InterpError(f"{path} does not exist; {_nearest_file(path)}") from None
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InterpError(
            f"{str(path)[:300]} cannot be read ({cause}); check the path and its permissions."
        ) from None


def _nearest_file(path: Path) -> str:
    with suppress(OSError):
        names = [other.name for other in path.parent.iterdir()]
        if nearest := get_close_matches(path.name, names, n=1, cutoff=0.75):
            return f"did you mean {nearest[0]!r}?"
    return "check the path."


def check_size(size: int, name: str) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise InterpError(f"{name} is over the limit of {limits.MAX_FILE_BYTES // limits.MB} MB; split it.")


def read_bytes(path: Path) -> bytes:
    with reading(path):
        if path.is_dir():
            raise InterpError(f"{path} is a folder; name a file inside it.")
        check_size(path.stat().st_size, path.name)
        with path.open("rb") as file:
            # A pipe reports no size, so the read itself is bounded too.
            data = file.read(limits.MAX_FILE_BYTES + 1)
    check_size(len(data), path.name)
    return data


def read_text(path: PathLike) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with every line ending as \\n."""
    file = as_path(path)
    return decode(read_bytes(file), file.name)


def unix_newlines(text: str) -> str:
    # \r\r\n is what Python's csv module writes on Windows to a file opened without newline="".
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, name: str) -> str:
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            raise InterpError(f"{name} is {kind}, not text; unpack or export it as a UTF-8 text file.")
    encoding = _evident_encoding(data)
    if encoding is None:
        _refuse_binary(data.decode("latin-1"), name)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding or _UTF8_SEQUENCE.search(data):
            line = data[: error.start].decode(encoding or "utf-8", "replace").count("\n") + 1
            raise InterpError(
                f"{name}, line {line}: the text is damaged or mixes encodings; save it again as UTF-8."
            ) from None
        text = _windows_1252(data, name)
    # DOS tools end a file with Ctrl-Z.
    text = unix_newlines(text.lstrip("\ufeff").removesuffix("\x1a"))
    _refuse_binary(text, name)
    if not text.strip():
        raise InterpError(f"{name} is empty; check that it was saved and is the right file.")
    return text


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero in every other byte of Latin text.
    head = data[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) * 10 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _refuse_binary(text: str, name: str) -> None:
    head = text[:8192]
    if len(_CONTROL.findall(head)) > max(2, len(head) / 20):
        raise InterpError(f"{name} holds binary data, not text; export it as a UTF-8 text file.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InterpError(
            f"{name}, line {line}: a NUL character marks binary data; remove it if this is text."
        )


def _windows_1252(data: bytes, name: str) -> str:
    text = data.decode("cp1252", "replace")
    if odd := re.search("\ufffd", text) or _NOT_WESTERN.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise InterpError(
            f"{name}, line {line}: the encoding is not UTF-8, UTF-16 or Windows-1252; save the file as UTF-8."
        )
    return text
