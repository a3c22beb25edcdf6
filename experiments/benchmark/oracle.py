"""The row on an oracle's bootstrap confidence."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor

import interp
from interp.errors import InterpError
from interp.experiments.benchmark.harness import Bench
from interp.oracle.confidence.answers import Extraction
from interp.oracle.protocol import oracle_prompt
from interp.oracle.sources import as_folder

SAMPLES = 20
_TEXTS = [f"The code word is {word}, so write it" for word in ("ship", "snow", "chair", "gold")]


def bootstrap(bench: Bench) -> None:
    """The baseline's LoRA is merged into its weights, which makes it faster, and its vectors are given to it."""
    from peft import PeftModel

    model, tokenizer = bench.ours, bench.ours.tokenizer
    oracle = bench.oracle or interp.train_oracle(model, steps=40, tasks="among", progress=False)
    merged: Any = PeftModel.from_pretrained(copy.deepcopy(bench.plain), as_folder(oracle)).merge_and_unload()
    exact = [
        interp.ask_oracle(model, text, oracle=oracle, chat=False, methods="mass", budget=64)
        for text in _TEXTS
    ]

    @torch.inference_mode()
    def generate(asked: Any) -> Counter[str]:
        facts, v = asked.record.facts, torch.tensor(asked.arrays["vectors"], device=bench.where)
        ids, slots = oracle_prompt(tokenizer, facts["layer"], len(v), facts["question"])

        def inject(module: Any, args: Any, h: Tensor) -> None:
            if h.shape[1] > 1:
                h[:, slots] += h[:, slots].norm(dim=-1, keepdim=True) * v / v.norm(dim=-1, keepdim=True)

        options = {
            "do_sample": True,
            "temperature": 1.0,
            "top_k": 0,
            "top_p": 1.0,
            "max_new_tokens": 20,
            "pad_token_id": tokenizer.turn_end,
        }
        with merged.model.layers[1].register_forward_hook(inject):
            replies = merged.generate(
                torch.tensor([ids], device=bench.where), num_return_sequences=SAMPLES, **options
            )
        return Counter(
            Extraction()(tokenizer.decode(reply, special=False)) for reply in replies[:, len(ids) :].tolist()
        )

    torch.manual_seed(0)
    ours, theirs = bench.race(
        {
            "interp": lambda: [
                interp.ask_oracle(
                    model, text, oracle=oracle, chat=False, methods="bootstrap", samples=SAMPLES
                )
                for text in _TEXTS
            ],
            "generate": lambda: [generate(asked) for asked in exact],
        }
    ).values()
    # Samples differ by chance, so both sides' votes are held against the top answer's enumerated probability.
    gap = 0.0
    for asked, own, votes in zip(exact, ours.value, theirs.value, strict=True):
        shares = dict(zip(own.tables["answers"].answer, own.tables["answers"].share, strict=True))
        for share in (shares.get(asked.answer, 0), votes[asked.answer] / SAMPLES):
            gap = max(gap, asked.confidence - share, share - asked.confidence - asked.table.unassigned[0])
    if gap > 4 * 0.5 / SAMPLES**0.5:
        raise InterpError(
            f"A vote share is {gap:.2f} from its probability, so the timing means nothing. Report this."
        )
    bench.report(
        f"bootstrap, {len(_TEXTS)} queries of k = {SAMPLES}",
        "generate",
        ours,
        theirs,
        f"votes within {gap:.2f} of their probability",
    )
