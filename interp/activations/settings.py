"""Settings of the activation explorer."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from interp.analysis.prompts import AnyPrompt, OptionalPromptSettings, PromptSettings, TemplateSettings
from interp.runs.settings import Count, Several, Source, Text


class CaptureSettings(OptionalPromptSettings):
    corpus: Source = None
    """Or many texts: a file, a folder or hf:DATASET[:CONFIG[:SPLIT]]. They get a template only with chat on."""
    sites: Annotated[Several[str], Field(min_length=1)] = ["blocks.*.hook_resid_post"]
    """Sites such as blocks.3.attn.hook_z, where * is every block."""
    window: Count = 256
    """A corpus's texts are cut into windows of this many tokens, unless chat is on."""
    max_tokens: Count = 2048
    """Stop reading a corpus after this many tokens."""
    detail: Annotated[int, Field(ge=0, le=4096)] = 64
    """Store attention patterns and the logit lens for this many last tokens of the first text."""
    explore: bool | None = None
    """Keep the lens, queries and keys of all the first text's tokens, so that any of them can be clicked.
    The default is to for a prompt of up to 512 tokens.
    """

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if (self.prompt is None) == (self.corpus is None):
            raise ValueError("Give either a prompt or a corpus")
        return self


class PatchSettings(PromptSettings):
    prompt: AnyPrompt = None
    """The prompt whose activations are copied."""
    other_prompt: AnyPrompt = None
    """The prompt that they are patched into. It needs as many tokens, unless `align` is on."""
    other_messages: Source = None
    """Or that prompt as a conversation, like `messages`."""
    target: Text | None = None
    """The first prompt's answer, with its leading space. Default: the model's own next token."""
    versus: Text | None = None
    """The other prompt's answer. Default: the model's likeliest other token there."""
    site: Literal["resid_post", "attn_out", "mlp_out", "z"] = "resid_post"
    """What to patch, one block and position at a time; z patches one head at every position."""
    align: bool = False
    """Line prompts of unequal length up on their common start and end."""


class SteerSettings(PromptSettings):
    towards: Text | None = None
    """The vector is this text's mean activation minus that of `away`."""
    away: Text | None = None
    """The text to steer away from."""
    vector: Source = None
    """Or the vector itself: an array, or a .npy or .safetensors file."""
    site: str | None = None
    """Where to add it. Default: the middle block's hook_resid_post."""
    scales: Annotated[Several[float], Field(min_length=1, max_length=64)] = [-1, 0.5, 1, 2]
    """Multiples of the vector to try. A random vector of the same length is tried beside each."""
    max_new_tokens: Count = 30
    """The length of each greedy generation."""

    @model_validator(mode="after")
    def _one_vector(self) -> Self:
        if any((text is None) == (self.vector is None) for text in (self.towards, self.away)):
            raise ValueError("Give either both towards and away, or a vector")
        return self


class ProbeSettings(TemplateSettings):
    texts: Source = None
    """A table with the columns text and label, and optionally group. Default: bundled sentences by topic."""
    site: Literal["resid_post", "attn_out", "mlp_out"] = "resid_post"
    """What is probed in each block."""
    pool: Literal["last", "mean"] = "last"
    """Read a text's last token, or the mean of all but its first."""
    chat: bool = False
    """Wrap each text in the chat template."""
    folds: Annotated[int, Field(ge=2)] = 5
    """Cross-validation folds."""
    strength: Annotated[float, Field(gt=0)] = 1.0
    """The L2 penalty on standardised features."""
