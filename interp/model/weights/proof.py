"""The check at load that a family's row describes the model in hand.

Two rows run through the engine, first together and then for one cached step. Each of their activations is held
against the model's own forward pass, and against the identities that results rest on. Every token is judged
alone and against what was written there, since one massive activation would outweigh all else in a norm.
"""

import sys
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from interp.errors import InterpError
from interp.model.families.anatomy import bias, matrix
from interp.model.memory import DTYPES
from interp.model.mixers import attention
from interp.model.mixers.softmax import IMPLEMENTATION
from interp.model.passes.batch import Batch
from interp.model.passes.hooks import Hooks
from interp.model.passes.reading import require_finite
from interp.model.passes.rows import Row
from interp.model.passes.runner import Runner
from interp.model.sites import Site, every

_TOLERANCE = {"float32": 2e-3, "float16": 2e-2, "bfloat16": 5e-2}
"""Of the error of one step of one token, as a share of its size."""
_SCORE_TOLERANCE = 2e-2
"""Of z, at the least: where q·k is in the hundred thousands, as in Pythia, float32's rounding shows in α."""
_EXPERT_TOLERANCE = 0.75
"""In half precision a near tie between two experts can round either way."""
_COMPARED = ("resid_pre", "q", "k", "v", "z", "attn_out", "mlp_out", "resid_post")
_REFERENCE = "interp_reference"
_LENGTH = 5


def _reference_attention(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **options: Any) -> Any:
    """The family's own plain attention, in float32: q·k can overflow float16, and outweigh a finite mask."""
    homes = (vars(sys.modules[kind.__module__]) for kind in type(module).__mro__)
    eager = next(home["eager_attention_forward"] for home in homes if "eager_attention_forward" in home)
    z, weights = eager(
        module, q.float(), k.float(), v.float(), torch.where(mask < 0, -torch.inf, 0.0), **options
    )
    return z.to(v.dtype), weights


AttentionInterface.register(_REFERENCE, _reference_attention)
AttentionMaskInterface.register(_REFERENCE, eager_mask)


class _Proof:
    def __init__(self, model: Runner) -> None:
        self.model, self.anatomy, self.info = model, model.anatomy, model.info
        self.tolerance = _TOLERANCE[model.placement.compute_dtype]
        self.epsilon = torch.finfo(DTYPES[model.placement.compute_dtype]).eps
        length = min(_LENGTH, self.info.context)
        tokens = [(7 * i + 11) % self.info.d_vocab for i in range(2 * length)]
        self.rows = [tokens[:length], tokens[length:]]
        self.sites: dict[Site, Float[Tensor, "token ..."]] = {}
        """What the engine computed, row after row."""

    def refusal(self, claim: str) -> InterpError:
        return InterpError(
            f"{self.info.id} does not behave as a {self.info.family} model: interp could not confirm that {claim}. "
            "Use the unmodified model, with a version of transformers that interp supports, and make any change "
            "with interp.hook or interp.ablation."
        )

    def require_same(self, found: Tensor, expected: Tensor, claim: str, least: float = 0) -> None:
        if found.shape != expected.shape:
            raise self.refusal(claim)
        self.require_small(found.float() - expected.float().to(found.device), expected, claim, least)

    def require_small(self, error: Tensor, size: Tensor, claim: str, least: float = 0) -> None:
        errors, sizes = (x.flatten(1).float().norm(dim=1).cpu() for x in (error, size))
        if not (errors <= max(least, self.tolerance) * sizes + 1e-6).all():
            raise self.refusal(claim)

    def require_written(self, layer: int, resid_post: Tensor, claim: str) -> None:
        """resid_post = resid_pre + attn_out + mlp_out, but for the rounding of each channel's own sum."""
        terms = [self.sites[Site(layer, kind)] for kind in ("resid_pre", "attn_out", "mlp_out")]
        stacked = torch.stack([term.float().to(resid_post.device) for term in terms])
        rounding = self.epsilon * stacked.abs().sum(0)
        error = ((stacked.sum(0) - resid_post).abs() - rounding).clamp(min=0)
        self.require_small(error, stacked[1:].sum(0), claim)

    def own_logits(self) -> Float[Tensor, "token vocab"]:
        config, ids = self.anatomy.trunk.config, torch.tensor(self.rows, device=self.anatomy.input_device)
        config._attn_implementation = _REFERENCE
        try:
            return self.anatomy.network(ids, use_cache=False).logits.flatten(0, 1)
        finally:
            config._attn_implementation = IMPLEMENTATION

    def run_engine(self) -> Batch:
        last = len(self.rows[0]) - 1
        keep = [site for kind in (*_COMPARED, "rot_q") for site in every(kind, self.info)]
        with self.model.using(()):
            batch = Batch(self.model, [Row(ids[:last]) for ids in self.rows], max_new_tokens=1)
        prompts = batch.run(dict.fromkeys((0, 1), range(last)), keep=keep)
        for row, ids in enumerate(self.rows):
            batch.append(row, ids[last:])
        step = batch.run(keep=keep)
        for site in keep:
            parts = [reading.sites[site][reading.rows[row]] for row in (0, 1) for reading in (prompts, step)]
            self.sites[site] = torch.cat(parts)
            assert parts[0].shape[1:] == site.shape(self.info), (
                f"{site} has the shape {list(parts[0].shape[1:])}"
            )
        require_finite(self.anatomy.logits(step.resid), "logits")
        return batch

    def check_own_forward(self) -> None:
        """At each site it goes on from the engine's value, so that no rounding is carried to the next."""

        def compare(site: Site, own: Tensor) -> Tensor:
            claim = f"{site} is the same in interp's pass as in the model's own"
            has_experts = site.kind == "mlp_out" and self.anatomy.blocks[site.layer].mlp_down is None
            if site.kind == "resid_post":
                self.require_written(site.layer, own, claim)
            elif site.kind == "z":
                self.require_same(self.sites[site], own, claim, _SCORE_TOLERANCE)
            elif has_experts and self.model.placement.compute_dtype != "float32":
                self.require_same(self.sites[site], own, claim, _EXPERT_TOLERANCE)
            else:
                self.require_same(self.sites[site], own, claim)
            return self.sites[site]

        with Hooks(self.anatomy, self.info) as hooks:
            hooks.tap([site for kind in _COMPARED for site in every(kind, self.info)], compare)
            expected = self.own_logits()
        resid = self.sites[Site(self.info.n_layers - 1, "resid_post")]
        self.require_same(self.anatomy.logits(resid), expected, "its logits come from its last block")

    def check_identities(self, batch: Batch) -> None:
        positions = range(len(self.rows[0]))
        for layer, block in enumerate(self.anatomy.blocks):
            q, v, z, attn_out, resid_post = (
                self.sites[Site(layer, kind)].float()
                for kind in ("rot_q", "v", "z", "attn_out", "resid_post")
            )
            mixed = [
                attention.mix(batch.pattern(layer, row, row_q, positions), row_v.transpose(0, 1)).transpose(
                    0, 1
                )
                for row, (row_q, row_v) in enumerate(zip(q.chunk(2), v.chunk(2), strict=True))
            ]
            claim = f"block {layer}'s heads are attention-weighted sums of their values"
            self.require_same(torch.cat(mixed), z, claim, _SCORE_TOLERANCE)
            written = z.flatten(1) @ matrix(block.out).T + (0 if (b := bias(block.out)) is None else b)
            if norm := block.attn_post_norm:
                written = norm.gain * written / norm.scale(written)
            self.require_same(written, attn_out, f"block {layer}'s attention output is the sum of its heads")
            self.require_written(layer, resid_post, f"block {layer} adds to the residual stream")

        norm, x = self.anatomy.final_norm, self.sites[Site(self.info.n_layers - 1, "resid_post")]
        linear = norm.gain * norm.centre(x.float()) / norm.scale(x) + (
            0 if (b := bias(norm.module)) is None else b
        )
        self.require_same(linear, norm.module(x), "its final norm is of the family's kind")


@torch.no_grad()
def prove(model: Runner) -> None:
    """Refuse a model whose results would be wrong."""
    proof = _Proof(model)
    try:
        proof.check_identities(proof.run_engine())
        proof.check_own_forward()
    except (InterpError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # whatever an altered module raises
        try:
            proof.own_logits()
        except torch.OutOfMemoryError:
            raise
        except Exception as own:
            raise InterpError(
                f"{model.info.id} fails in its own forward pass ({own!r:.200}). If it was altered in memory, mend "
                "it until model(input_ids) runs, or load the unaltered model."
            ) from own
        raise proof.refusal(
            f"its blocks have the family's modules and call the attention function ({error!r:.200})"
        ) from error
