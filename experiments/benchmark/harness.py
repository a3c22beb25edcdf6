"""Timing, peak memory, and what every row shares."""

import platform
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

import interp
from interp import probes
from interp.errors import InterpError
from interp.inputs import read_text
from interp.model import Model, Timed, choose_device, timed


def agree(what: str, ours: Any, theirs: Any, tolerance: float = 1e-3) -> str:
    """Stop unless two results are equal to `tolerance` of the largest value."""
    a, b = (torch.as_tensor(x).detach().double().cpu() for x in (ours, theirs))
    error = float((a - b).abs().max() / b.abs().max().clamp(min=1e-12))
    if not error <= tolerance:
        raise InterpError(
            f"{what} differ from the baseline's by {error:.2g} of the largest, so the timing means "
            "nothing. Report this."
        )
    return f"{what} to {error:.0e}"


@dataclass
class Bench:
    model: str
    text: str | None
    device: str
    repeats: int
    scale: float
    stride: int
    oracle: str | None
    folder: Path | None
    rows: list[dict[str, Any]] = field(default_factory=list)

    @cached_property
    def where(self) -> torch.device:
        return choose_device(self.device)

    @cached_property
    def ours(self) -> Model:
        model = interp.load(self.model, device=self.device, dtype="float32")
        model.generate("Warm up.", max_new_tokens=2)
        return model

    @cached_property
    def plain(self) -> Any:
        """The same weights in plain transformers."""
        from transformers import AutoModelForCausalLM

        network: Any = AutoModelForCausalLM.from_pretrained(
            self.model, dtype=torch.float32, attn_implementation="sdpa"
        )
        network.to(self.where).requires_grad_(False)(torch.ones(1, 8, dtype=torch.long, device=self.where))
        return network

    def load(self) -> tuple[Model, Any]:
        """Both sides' models, which must be ready before a clock starts."""
        return self.ours, self.plain

    @cached_property
    def prose(self) -> str:
        return read_text(self.text) if self.text else "\n\n".join(probes.passages())

    def size(self, tokens: int) -> int:
        return max(48, round(tokens * self.scale))

    def ids(self, count: int) -> list[int]:
        if len(found := self.ours.tokenizer.encode(self.prose[: 12 * count])) < count:
            raise InterpError(
                f"The text has {len(found):,} tokens, and this row needs {count:,}. Give a longer one."
            )
        return found[:count]

    def hardware(self) -> str:
        name = (
            torch.cuda.get_device_name(self.where)
            if self.where.type == "cuda"
            else platform.processor() or platform.machine()
        )
        return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}, {self.model}"

    def race(self, runners: Mapping[str, Callable[[], Any]]) -> dict[str, Timed]:
        """Run each in turn, `repeats` times over. Times are medians, and memory is the largest seen."""
        rounds = [
            {name: timed(run, self.where) for name, run in runners.items()} for _ in range(self.repeats)
        ]
        return {
            name: Timed(
                rounds[0][name].value,
                statistics.median(r[name].seconds for r in rounds),
                max(r[name].peak for r in rounds),
                max(r[name].added for r in rounds),
            )
            for name in runners
        }

    def note(self, **row: Any) -> None:
        self.rows.append(row)
        print(
            ", ".join(f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items()),
            file=sys.stderr,
            flush=True,
        )

    def report(self, work: str, baseline: str, ours: Timed, theirs: Timed, agreement: str) -> None:
        times = {
            "seconds": ours.seconds,
            "baseline_seconds": theirs.seconds,
            "times_faster": theirs.seconds / ours.seconds,
        }
        self.note(
            work=work,
            baseline=baseline,
            **times,
            added_gib=ours.added,
            baseline_added_gib=theirs.added,
            agreement=agreement,
        )
