"""Time and memory at large sizes, on tiny random models and made-up tables."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from transformers import AutoConfig, AutoTokenizer

import interp
from interp.errors import InterpError
from interp.experiments.benchmark.harness import Bench
from interp.heads.find.result import SAME_PASS, RetrievalHeads, score_tables
from interp.inputs.limits import MAX_ROWS
from interp.model import GIB, initialised
from interp.runs.record import Record


def narrow_model(bench: Bench) -> Any:
    """Qwen3-8B's 36 × 32 heads."""
    tokenizer = AutoTokenizer.from_pretrained(bench.model)
    shape = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 4, "num_key_value_heads": 8}
    config = AutoConfig.for_model(
        "qwen3", vocab_size=len(tokenizer), num_hidden_layers=36, num_attention_heads=32, **shape
    )
    return interp.load(initialised(config, 0), tokenizer)


def _predictions(count: int, path: Path) -> Path:
    rng = np.random.default_rng(0)
    p = rng.random(count)
    table = pd.DataFrame(
        {"confidence": p, "correct": rng.random(count) < p, "word": rng.integers(20, size=count)}
    )
    table.to_csv(path, index=False)
    return path


def _heads_run(seed: int, folder: Path) -> Path:
    rng = np.random.default_rng(seed)
    arrays = {f"{name}.{d}": rng.random((36, 32)) for name in ("score", "low", "high") for d in SAME_PASS}
    tables = score_tables(arrays, dict.fromkeys(SAME_PASS, 1))
    tables["kinds"] = pd.DataFrame([{"n": 1, "passed": 1, "accuracy": 1.0, "guess": np.nan}])
    return RetrievalHeads(Record(kind="heads", status="finished", settings={}), tables, arrays).save(folder)


def _refused(work: Callable[[], Any]) -> None:
    with suppress(InterpError):
        work()
        raise AssertionError("this input was not refused")


def limits(bench: Bench) -> None:
    model, size = narrow_model(bench), bench.size

    def measure(name: str, work: Callable[[], Any], **more: Any) -> None:
        timing = bench.race({name: work})[name]
        bench.note(work=name, seconds=timing.seconds, added_gib=timing.added, **more)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stored: dict[str, Any] = {"out": folder / "run", "overwrite": True}
        prompt, target = " the" * size(1000), " of" * size(100)
        attributing = partial(interp.attribute, model, prompt, target=target, chat=False, **stored)
        measure(f"attribute, {size(1000):,} + {size(100)} tokens", attributing)
        count = size(30_000)
        capturing = partial(interp.capture, model, corpus=[" the" * count], max_tokens=count, **stored)
        measure(f"capture, {count:,} tokens", capturing, stored_gib=count * 36 * 128 * 4 / GIB)
        for count in (size(60_000), size(600_000)):
            measure(
                f"calibrate, {count:,} rows", partial(interp.calibrate, _predictions(count, folder / "p.csv"))
            )
        runs = [_heads_run(seed, folder / str(seed)) for seed in range(30)]
        measure("compare, 30 heads runs", partial(interp.compare, runs))
        (folder / "p.csv").write_text("confidence,correct\n" + "0.5,1\n" * (MAX_ROWS + 1))
        measure("refuse too many rows", partial(_refused, partial(interp.calibrate, folder / "p.csv")))
        measure("refuse a 3 MB prompt", partial(_refused, partial(interp.attribute, model, " the" * 750_000)))
