"""Trials: what they hold, how they are read from a user's file, and how they become tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from interp.errors import InterpError, did_you_mean
from interp.inputs import Column, Row, digest, read_rows
from interp.model.tokens import spaced

if TYPE_CHECKING:
    from interp.model.core import Model

Split = Literal["detect", "calibrate", "evaluate"]
_SPLITS = {
    **dict.fromkeys(("detect", "detection", "train"), "detect"),
    **dict.fromkeys(("calibrate", "calibration"), "calibrate"),
    **dict.fromkeys(("evaluate", "evaluation", "eval", "test"), "evaluate"),
}
_COLUMNS = [
    *(Column(name) for name in ("prompt", "needle", "answer")),
    *(Column(name, required=False) for name in ("lead_in", "rival", "group", "kind", "split")),
    Column("needle_start", "integer", required=False),
]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One question. A sweep's own `metric` gets this with the model's output."""

    id: str
    number: int = 0
    """Its place in its task, which tables keep whatever order the work is done in."""
    prompt: str
    answer: str
    group: str
    """What intervals resample: trials on one needle are not independent."""
    needle: str = ""
    needle_start: int = 0
    rival: str = ""
    """The answer that another passage of the prompt suggests."""
    lead_in: str = ""
    kind: str = ""
    split: str = ""
    length: int | None = None
    depth: int | None = None
    aliases: tuple[str, ...] = ()
    history: tuple[tuple[str, str], ...] = ()
    """(role, text) turns before the prompt."""
    scoring: Literal["mention", "contains", "recall", "tagged", "exact"] = "mention"
    thinking: bool = False
    max_new_tokens: int | None = None
    glued: bool = False
    """Whether the needle is tokenised apart from its neighbours."""
    gold_window: bool = False
    """Whether Wu's score narrows the needle to the answer's own window, as on NIAH."""


@dataclass(frozen=True)
class Encoded:
    """A trial in one model's tokens."""

    trial: Trial
    ids: list[int]
    needle: range
    gold: list[int]
    """The answer, spaced as it would follow the prompt."""
    rival: list[int]


def encode(model: "Model", trial: Trial, chat: bool | None) -> Encoded:
    tokenizer, stop = model.tokenizer, trial.needle_start + len(trial.needle)
    prompt = tokenizer.prompt(
        trial.prompt,
        chat=chat,
        thinking=trial.thinking,
        history=[{"role": role, "content": text} for role, text in trial.history],
        lead_in=trial.lead_in,
        cuts=(trial.needle_start, stop) if trial.glued else (),
    )
    gold, rival = (
        tokenizer.continuation(prompt.text, spaced(prompt.text, a)) for a in (trial.answer, trial.rival)
    )
    model.check_length(len(prompt.ids) + max(len(gold), len(rival)) - 1, f"The prompt of {trial.id}")
    needle = range(*prompt.span(trial.needle_start, stop)) if trial.needle else range(0)
    return Encoded(trial, prompt.ids, needle, gold, rival)


def _needle_start(row: Row) -> int:
    prompt, needle, start = row["prompt"], row["needle"], row["needle_start"]
    first = prompt.find(needle)
    if first < 0:
        raise InterpError(f"{row.where}: the needle {needle!r:.60} is not in its prompt. Copy it exactly.")
    if start is None:
        if (second := prompt.find(needle, first + 1)) >= 0:
            raise InterpError(
                f"{row.where}: the needle occurs more than once, at characters {first} and {second}. "
                "Say which with the column needle_start."
            )
        return first
    if start < 0 or not prompt.startswith(needle, start):
        raise InterpError(f"{row.where}: the needle is not at character {start}. It first occurs at {first}.")
    return start


def read_trials(source: Any) -> list[Trial]:
    """The trials of a file, a DataFrame or a list of dicts."""
    trials = []
    for number, row in enumerate(read_rows(source, _COLUMNS, what="trials"), 1):
        split = (row["split"] or "").strip().lower()
        if split and split not in _SPLITS:
            raise InterpError(
                f"{row.where}: there is no split {split!r}. {did_you_mean(split, get_args(Split))}"
            )
        if not row["answer"].strip() or not row["needle"].strip():
            raise InterpError(
                f"{row.where}: the needle or the answer is blank. Fill it in, or remove the row."
            )
        trials.append(
            Trial(
                id=f"trial {number}",
                prompt=row["prompt"],
                needle=row["needle"],
                needle_start=_needle_start(row),
                answer=row["answer"].strip(),
                rival=(row["rival"] or "").strip(),
                lead_in=row["lead_in"] or "",
                group=(row["group"] or "").strip() or row["needle"],
                kind=(row["kind"] or "").strip().lower(),
                split=_SPLITS.get(split, ""),
            )
        )
    return trials


def trials_digest(trials: Sequence[Trial]) -> str:
    return digest([digest(vars(trial)) for trial in trials])


def groups_sharing_prefixes(
    model: "Model", trials: Sequence[Trial], chat: bool | None, rows: int
) -> Iterator[tuple[list[Trial], list[int]]]:
    """Trials for one unit each, with their token counts. Sorted, prompts that start alike end up together."""
    from interp.model.memory import batches

    ordered = sorted(trials, key=lambda trial: (trial.length or 0, trial.history, trial.prompt))
    sized = [(trial, len(encode(model, trial, chat).ids)) for trial in ordered]
    budget = 2**16
    for part in batches(sized, lambda item: max(item[1], budget // rows), budget):
        yield [trial for trial, _ in part], [size for _, size in part]


def describe(trial: Trial) -> dict[str, Any]:
    """The columns that say which trial a table row is about."""
    names = ("number", "group", "kind", "length", "depth", "needle", "answer", "rival")
    return {"trial": trial.id} | {name: getattr(trial, name) for name in names}
