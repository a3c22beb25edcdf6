"""`Model`, the object that every instrument takes."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp.errors import InterpError
from interp.model import bridges, memory
from interp.model.adapters import Adapter, LowRank, load_lora
from interp.model.anatomy import Anatomy, matrix
from interp.model.batch import Batch, Row
from interp.model.decoding import Sampling, decode
from interp.model.edits import Ablation, Edit
from interp.model.families import Family
from interp.model.means import head_means
from interp.model.precision import set_precision, speed_up_decoding
from interp.model.proof import prove
from interp.model.spec import ModelInfo, ModelSpec, Placement
from interp.model.tokens import Tokenizer
from interp.model.twin import twin
from interp.probes import calibration_texts

Text = str | Sequence[int]
_EDITS: ContextVar[tuple[tuple["Model", Edit], ...]] = ContextVar("interp_edits", default=())


class Model:
    """A causal language model with its tokenizer. Make one with `interp.load`.

    All work happens on a twin that shares the weights, so a model that the user passed in keeps its
    modules, hooks, attention setting and `requires_grad`. The weights load on first use, which lets a
    job be planned from the configuration and the tokenizer alone.
    """

    def __init__(
        self,
        *,
        info: ModelInfo,
        config: Any,
        family: Family,
        tokenizer: Tokenizer,
        placement: Placement,
        parameters: int,
        weights: Callable[[], Any],
        spec: ModelSpec | None,
    ) -> None:
        self.info, self.family, self.tokenizer, self.placement = info, family, tokenizer, placement
        self.config, self.parameters = config, parameters
        self.spec = spec
        """How another process loads this model; None if it came from memory."""
        self.lock = threading.RLock()
        self._weights = weights
        self._plain: Any = None
        self._anatomy: Anatomy | None = None
        self._loras: dict[Any, dict[nn.Module, LowRank]] = {}
        self._means: dict[Any, dict[str, np.ndarray]] = {}

    def __repr__(self) -> str:
        info, place = self.info, self.placement
        dtypes = place.dtype + (
            "" if place.dtype == place.compute_dtype else f", computed in {place.compute_dtype}"
        )
        return f"Model({info.id}: {info.n_layers} layers × {info.n_heads} heads, {place.device}, {dtypes})"

    @property
    def anatomy(self) -> Anatomy:
        with self.lock:
            if self._anatomy is None:
                self._anatomy = Anatomy(self.twin(), self.family)
                speed_up_decoding(self._anatomy.network)
                memory.reuse_freed_memory()
                try:
                    prove(self)
                except BaseException:
                    self._anatomy = None
                    raise
            return self._anatomy

    def twin(self, *, widen: bool = True) -> Any:
        """A new transformers model on the same weights, which the caller may change freely."""
        with self.lock:
            if self._plain is None:
                self._plain = self._weights()
            network = twin(self._plain)
        storage, compute = (
            memory.DTYPES[name] for name in (self.placement.dtype, self.placement.compute_dtype)
        )
        set_precision(network, storage, compute if widen else storage)
        return network

    def to_transformer_lens(self) -> Any:
        """A `TransformerBridge` on the same weights, without this model's edits."""
        return bridges.to_transformer_lens(self)

    def to_nnsight(self) -> Any:
        """An nnsight model on the same weights, without this model's edits."""
        return bridges.to_nnsight(self)

    @property
    def edits(self) -> tuple[Edit, ...]:
        """The edits in force in this thread or task."""
        return tuple(edit for model, edit in _EDITS.get() if model is self)

    @contextmanager
    def edited(self, *edits: Edit) -> Iterator["Model"]:
        """Apply `edits`, after any already in force, to all that this thread does inside the block."""
        for edit in edits:
            if not isinstance(edit, Edit):
                raise InterpError(
                    f"edited() takes edits, not {type(edit).__name__}. Make one with interp.ablation, "
                    "interp.patch, interp.steer or interp.hook."
                )
            edit.check(self.info)
        with self.using((*self.edits, *edits)):
            yield self

    @contextmanager
    def using(self, edits: Iterable[Edit]) -> Iterator[None]:
        """Put exactly `edits` in force."""
        others = [entry for entry in _EDITS.get() if entry[0] is not self]
        token = _EDITS.set((*others, *((self, edit) for edit in edits)))
        try:
            yield
        finally:
            _EDITS.reset(token)

    def prepare(self, edit: Edit) -> Edit:
        """Check an edit, and give a mean ablation its means."""
        edit.check(self.info)
        if isinstance(edit, Ablation) and edit.lacks_means:
            return edit.with_means(self.means(edit.reference)[edit.site_kind])
        return edit

    def means(self, reference: Sequence[str] | None) -> dict[str, np.ndarray]:
        """Every head's mean `q` and `z` on the `reference` texts, or on the bundled calibration set."""
        texts = tuple(calibration_texts() if reference is None else reference)
        with self.lock:
            # The version counters move when the user trains the weights in place.
            version = sum(p._version for p in self.anatomy.network.parameters() if not p.is_inference())
            if (texts, version) not in self._means:
                self._means = dict(list(self._means.items())[-7:])
                self._means[texts, version] = head_means(self, texts)
            return self._means[texts, version]

    def lora(self, adapter: Adapter) -> dict[nn.Module, LowRank]:
        with self.lock:
            key = (adapter, adapter.stamp())
            if key not in self._loras:
                self._loras = dict(list(self._loras.items())[-3:])
                self._loras[key] = load_lora(adapter, self.anatomy, self.info.id) if adapter.source else {}
            return self._loras[key]

    def weight(self, module: nn.Module) -> Float[Tensor, "d_out d_in"]:
        """A block's matrix in float32, with the adapter that is in force."""
        adapters = [edit for edit in self.edits if isinstance(edit, Adapter)]
        update = self.lora(adapters[-1]).get(module) if adapters else None
        return matrix(module) if update is None else matrix(module) + update.b @ update.a

    def token_budget(self) -> int:
        """How many tokens a batch may hold. On a CPU a larger batch is no faster."""
        device = self.anatomy.input_device
        fits = memory.free_bytes(device) // (3 * memory.bytes_per_token(self.info, self.placement))
        return max(1, min(fits, 2**15 if device.type == "cpu" else 2**17))

    def check_length(self, length: int, what: str = "The prompt") -> None:
        if length > self.info.context:
            extend = (
                ", or load the model with yarn=4 (--yarn 4)"
                if self.family.rotary and not self.info.yarn
                else ""
            )
            raise InterpError(
                f"{what} has {length:,} tokens, beyond {self.info.id}'s context of {self.info.context:,}. "
                f"Shorten it{extend}."
            )

    def check_tokens(self, tokens: Sequence[int]) -> None:
        if not tokens:
            raise InterpError("The prompt has no tokens. Give some text.")
        self.check_length(len(tokens))
        if not 0 <= min(tokens) <= max(tokens) < self.info.d_vocab:
            raise InterpError(
                f"Token ids run from 0 to {self.info.d_vocab - 1} in {self.info.id}, but the prompt has "
                f"ids from {min(tokens)} to {max(tokens)}. Use the model's own tokenizer."
            )

    def encode(
        self, prompt: Text, *, chat: bool | None = None, thinking: bool = False, system: str | None = None
    ) -> list[int]:
        """A prompt's token ids. With `chat` unset, the chat template is used if the model has one."""
        if not isinstance(prompt, str):
            return [int(token) for token in prompt]
        history = [{"role": "system", "content": system}] if system else []
        return self.tokenizer.prompt(prompt, chat=chat, thinking=thinking, history=history).ids

    def tokens(self, prompt: Text, **options: Any) -> list[str]:
        """A prompt's tokens as readable strings, for looking up positions. Options as in `encode`."""
        return self.tokenizer.pieces(self.encode(prompt, **options))

    @torch.no_grad()
    def logits(
        self, prompt: Text, *, positions: int | Sequence[int] | None = None, **options: Any
    ) -> Float[Tensor, "*position vocab"]:
        """Next-token logits on the CPU, at every position or at `positions`. Options as in `encode`."""
        ids = self.encode(prompt, **options)
        batch = Batch(self, [Row(ids)], room=None)
        try:
            wanted = np.arange(len(ids))[slice(None) if positions is None else np.array(positions)]
        except IndexError:
            raise InterpError(f"The prompt has positions 0 to {len(ids) - 1}, not {positions}.") from None
        logits = self.anatomy.logits(batch.run({0: np.atleast_1d(wanted).tolist()}).resid).cpu()
        return logits if wanted.ndim else logits[0]

    def generate(
        self,
        prompts: str | Sequence[str],
        *,
        max_new_tokens: int = 50,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int = 0,
        **options: Any,
    ) -> Any:
        """The reply to one prompt, or a list of replies to several. Greedy unless `temperature` is set.

        Prompt i is sampled with seed + i. Other options are as in `encode`.
        """
        if max_new_tokens < 1:
            raise InterpError(f"max_new_tokens is {max_new_tokens}. Ask for at least 1.")
        sampling, eos = Sampling(temperature, top_k, top_p), self.tokenizer.eos
        rows = [Row(self.encode(p, **options)) for p in ([prompts] if isinstance(prompts, str) else prompts)]
        texts: list[str] = []
        for part in memory.batches(rows, lambda row: len(row.tokens) + max_new_tokens, self.token_budget()):
            batch = Batch(self, part, room=max_new_tokens)
            replies = decode(
                batch,
                batch.run(),
                finished=lambda _, new: new[-1] in eos or len(new) >= max_new_tokens,
                sampling=sampling,
                seeds=[seed + len(texts) + i for i in range(len(part))],
            )
            for row, reply in zip(part, replies, strict=True):
                texts.append(self.tokenizer.after(row.tokens, [t for t in reply if t not in eos]))
        return texts[0] if isinstance(prompts, str) else texts
