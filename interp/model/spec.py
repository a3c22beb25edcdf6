"""Plain descriptions of a model: how to load it, what it is, and where it runs."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """All that another process needs to load the same model. `interp.load` documents the fields."""

    source: str
    revision: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    compute_dtype: str = "auto"
    device_map: str | dict[str, int | str] | None = None
    yarn: float | None = None
    trust_remote_code: bool = False
    date: str | None = None
    """The day that a chat template takes for today, as 2026-01-31, so that all of a run has the same."""

    @property
    def chosen(self) -> list[str]:
        """Which of the options that change the numbers are set, and not left to interp."""
        options = ("revision", "dtype", "compute_dtype")
        return [name for name in options if getattr(self, name) not in (None, "auto")]


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model's identity and shape, known from its configuration alone."""

    id: str
    commit: str
    """The hub commit, or a fingerprint of the weights for a folder or a model in memory."""
    family: str
    n_layers: int
    n_heads: int
    n_kv_heads: int
    d_head: int
    d_model: int
    d_mlp: int
    d_vocab: int
    context: int
    yarn: float | None = None


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where the weights are, the dtype they are stored in, and the dtype of the arithmetic."""

    device: str
    dtype: str
    compute_dtype: str
