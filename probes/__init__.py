"""The bundled probe sets, as plain data. README.md describes them."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

_FILES = files(__name__)


@cache
def rows(name: str) -> tuple[dict[str, Any], ...]:
    """The rows of `name`.jsonl."""
    return tuple(map(json.loads, (_FILES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()))


@cache
def passages() -> tuple[str, ...]:
    """The filler prose, a passage of about 1,000 words each."""
    paths = sorted((_FILES / "prose").iterdir(), key=lambda path: path.name)
    return tuple(path.read_text(encoding="utf-8").strip() for path in paths)


def topics() -> list[dict[str, str]]:
    """Sentences of four of the passages, each with its passage's subject as the label."""
    found = []
    for label in ("bookbinding", "compost", "sleep", "tides"):
        text = (_FILES / "prose" / f"{label}.txt").read_text(encoding="utf-8")
        found += [
            {"text": f"{sentence}.", "label": label} for sentence in " ".join(text.split()).split(". ")[:24]
        ]
    return found


def calibration_texts() -> list[str]:
    """Short retrieval prompts on the needles that neither detection nor evaluation uses."""
    texts = []
    for i, row in enumerate(row for row in rows("needles") if row["split"] == "calibrate"):
        sentences = [
            sentence + "." for sentence in " ".join(passages()[i % len(passages())].split()).split(". ")
        ]
        parts = sentences[-6:-3] if i < len(passages()) else sentences[-9:-6]
        parts.insert(i % 4, row["needle"].format(row["values"][0]))
        parts.insert((3 * i + 1) % 5, row["rival_needle"].format(row["values"][1]))
        texts.append(f"{' '.join(parts)}\n\nQuestion: {row['question']}\n{row['lead_in']}")
    return texts
