"""Settings of prompt-forgetting curves."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from interp.analysis.prompts import AnyPrompt, Messages, TemplateSettings
from interp.model import Conversation
from interp.runs.settings import Count, Several, Source, Text


class ForgettingSettings(TemplateSettings):
    presets: ClassVar[dict[str, Any]] = {"paper": {"n_pairs": 100, "length": None}}

    prompt_a: AnyPrompt = None
    """One of two prompts to compare. Without them or `pairs`, the bundled pairs are used."""
    prompt_b: AnyPrompt = None
    """The other prompt."""
    system_a: Text | None = None
    """A system prompt before prompt_a, or before the conversation."""
    system_b: Text | None = None
    """A system prompt before prompt_b, or before the conversation."""
    messages: Messages = None
    """Or a conversation, read after each of the two system prompts: a JSON file of turns, or that JSON itself."""
    pairs: Source = None
    """Or a table with prompt_a and prompt_b, and optionally kind, system_a and system_b."""
    n_pairs: Count | None = None
    """How many pairs to use. Default: 4 of the bundled ones, or all of your own."""
    kinds: Several[str] = []
    """Only pairs of these kinds. Bundled: word-swap, paraphrase, translation, unrelated."""
    text: Source = None
    """Where continuations come from: a file, a folder or hf:DATASET[:CONFIG[:SPLIT]]. Default: bundled prose."""
    sample: bool = False
    """Use the model's own seeded samples after prompt_a as continuations."""
    continuations: Annotated[int, Field(ge=1, le=10_000)] = 8
    """Continuations for each pair. The paper's estimator needs at least two."""
    length: Count | None = 256
    """Tokens in a continuation. The paper preset takes 1,024, or what the context allows."""
    prompt_tokens: Annotated[int, Field(ge=2)] | None = None
    """Cut prompts to this many tokens. Default: 28 for the bundled pairs; your own stay whole."""
    chat: bool | None = None
    """Wrap prompts in the chat template. The default is to only if there are system prompts."""
    untrained: bool = False
    """Measure the untrained twin in place of the model."""
    controls: Several[Literal["untrained", "uniform", "per-head"]] | None = None
    """Also measure the untrained twin, or a dilution-cancelling bias. Default: the twin, below 2B parameters."""
    kl_tokens: Annotated[int, Field(ge=0, le=10**6)] = 32
    """Take the next-token KL at this many positions, spaced evenly in ln t."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.messages is not None:
            return self._only_a_conversation()
        typed = (self.prompt_a, self.prompt_b, self.system_a, self.system_b)
        if any(typed) and not (self.prompt_a and self.prompt_b):
            raise ValueError("Give both prompt_a and prompt_b; with system prompts they may be the same")
        if any(typed) and self.pairs is not None:
            raise ValueError("Give either two prompts or a table of pairs")
        if self.sample and self.text is not None:
            raise ValueError("Give either a text or sample")
        return self

    def _only_a_conversation(self) -> Self:
        if not isinstance(self.messages, Conversation):
            raise ValueError("The setting 'messages' needs turns here, not token ids")
        if not (self.system_a or self.system_b):
            raise ValueError("Give system_a and system_b, the system prompts that the conversation follows")
        for name in ("prompt_a", "prompt_b", "pairs", "text", "sample", "prompt_tokens"):
            if (value := getattr(self, name)) is not None and value is not False:
                raise ValueError(f"The conversation is all that is read, so leave the setting {name!r} out")
        return self
