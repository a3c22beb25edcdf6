"""What each page says, which settings its form puts first, its working example and its next steps."""

from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class Form:
    main: tuple[str, ...]
    """The settings that are not folded away. All inputs are among them."""
    example: dict[str, Any] = field(default_factory=dict)
    next: tuple[str, ...] = ()
    """The kinds of run that a result leads to."""
    replaces: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Inputs that, once given, stand in for other settings."""
    choice: str = ""
    """On a page with several forms, what this one computes."""


@dataclass(frozen=True)
class Topic:
    section: str
    title: str
    question: str
    forms: dict[str, Form]
    """By the kind of run that they make. The first gives the page its address."""
    takes: str = "seconds"
    """How long the example takes on the small model and two cores."""

    @property
    def kind(self) -> str:
        return next(iter(self.forms))


NEEDS = {
    "ablate": ("heads", "heads"),
    "compare": ("runs", "heads"),
    "oracle-ask": ("oracle", "oracle-train"),
    "oracle-bench": ("oracle", "oracle-train"),
}
"""A setting that names a run of another kind, and that kind. If it is left empty, such a run is made first."""
NOT_ABLATED = ("oracle-train", "without")
"""With the sidebar's ablation on, the intact arm of "with and without" would lack the heads too."""
_PROBES = files("interp.probes")
PROMPT = (
    "The parcel was signed for by Oliver. It rained all day. Question: Who signed for the parcel? "
    "Answer: It was signed for by"
)

_ON_PROMPT = {"prompt": PROMPT, "chat": False}
_ATTRIBUTION = ("prompt", "target", "versus", "chat")

_TOPICS = (
    Topic(
        "Heads",
        "Heads on a prompt",
        "Which heads write the answer, from which words, and what happens without them?",
        {
            "card": Form(_ATTRIBUTION, _ON_PROMPT, ("capture", "heads"), choice="A card for every head"),
            "attribute": Form(
                _ATTRIBUTION, _ON_PROMPT, ("capture", "heads"), choice="Attribution alone (faster)"
            ),
            "without": Form(
                ("prompt", "heads", "mode", "chat"),
                _ON_PROMPT,
                ("card",),
                choice="With and without some heads",
            ),
        },
        takes="half a minute",
    ),
    Topic(
        "Heads",
        "Find retrieval heads",
        "Which heads write the answer from a fact hidden in a long text?",
        {"heads": Form(("trials", "n_trials", "haystack", "lengths", "depths"), next=("ablate", "compare"))},
        takes="half a minute",
    ),
    Topic(
        "Heads",
        "Ablate heads",
        "What breaks without those heads, compared with bottom and random ones?",
        {
            "ablate": Form(
                ("heads", "trials", "k", "mode", "detectors", "haystack", "reference"), next=("compare",)
            )
        },
        takes="about a minute",
    ),
    Topic(
        "Heads",
        "Import heads",
        "Browse the heads that the LOCOS or Retrieval Head project released.",
        {
            "heads-import": Form(
                ("file",), {"file": str(_PROBES / "example-heads.json")}, ("ablate", "compare")
            )
        },
    ),
    Topic(
        "Activations",
        "Explore activations",
        "What is in each token's state, and where does it attend?",
        {
            "capture": Form(
                ("prompt", "corpus", "sites", "chat"),
                _ON_PROMPT | {"explore": True},
                ("card", "oracle-ask"),
                {"corpus": ("prompt",)},
            )
        },
    ),
    Topic(
        "Activations",
        "Patch two prompts",
        "Where does their difference live on its way to the answer?",
        {
            "patch": Form(
                ("prompt", "other_prompt", "align", "site", "target", "versus", "chat"),
                {
                    "prompt": "The capital of France is the city of",
                    "other_prompt": "The capital of Italy is the city of",
                    "chat": False,
                },
                ("card", "capture"),
            )
        },
    ),
    Topic(
        "Activations",
        "Steer",
        "What does the model write when a direction is added to its state?",
        {
            "steer": Form(
                ("prompt", "towards", "away", "vector", "scales", "site"),
                {
                    "prompt": "I think that this town is",
                    "towards": "It is lovely, warm and full of joy",
                    "away": "It is awful, cold and full of pain",
                    "chat": False,
                },
                ("capture",),
                {"vector": ("towards", "away")},
            )
        },
    ),
    Topic(
        "Activations",
        "Linear probes",
        "From which block on can a label be read linearly?",
        {"probe": Form(("texts", "site", "pool", "folds"), next=("compare",))},
        takes="half a minute",
    ),
    Topic(
        "Massive activations",
        "Through depth",
        "Where are the outsized entries, what writes them, and what happens without them?",
        {
            "massive": Form(
                ("prompt", "text", "corpus", "window", "max_windows", "reference"),
                {"window": 128, "max_windows": 4},
                ("capture", "lifecycle"),
                {"corpus": ("prompt", "text"), "text": ("prompt",)},
            )
        },
        takes="half a minute",
    ),
    Topic(
        "Massive activations",
        "Across checkpoints",
        "When in training did they appear, and did their channels stay the same?",
        {
            "lifecycle": Form(
                ("model", "checkpoints", "text", "block"),
                {"model": ["EleutherAI/pythia-70m"]},
                ("lifecycle-train",),
            )
        },
        takes="a minute, after downloading eight checkpoints",
    ),
    Topic(
        "Massive activations",
        "Train and watch",
        "How does weight decay shape their rise, peak and decline in a small model?",
        {"lifecycle-train": Form(("decays", "seeds", "steps", "fork_decay", "text"), next=("compare",))},
        takes="a minute and a half",
    ),
    Topic(
        "Forgetting",
        "Forgetting curves",
        "How fast does the difference between two prompts fade from each block?",
        {
            "forget": Form(
                ("prompt_a", "prompt_b", "pairs", "text", "length", "continuations", "controls"),
                {
                    "prompt_a": "Keep this in mind: the ferry leaves at dawn from the north pier.",
                    "prompt_b": "Keep this in mind: the bread needs an hour in a hot oven.",
                },
                ("compare",),
                {"pairs": ("prompt_a", "prompt_b", "system_a", "system_b")},
            )
        },
        takes="half a minute",
    ),
    Topic(
        "Oracles",
        "Ask an oracle",
        "What do these tokens' activations say, and how sure is the answer?",
        {
            "oracle-ask": Form(
                ("prompt", "positions", "oracle", "question", "block", "methods", "calibration", "target"),
                {"prompt": "The code word is lantern, so", "chat": False},
                ("oracle-bench",),
            )
        },
        takes="seconds, after some minutes of training if there is no oracle yet",
    ),
    Topic(
        "Oracles",
        "Train an oracle",
        "Teach a LoRA to read this model's activations, or make targets that hide a word.",
        {
            "oracle-train": Form(
                ("preset", "tasks", "steps", "rows", "texts", "corpus", "taboo", "chats", "other_chats"),
                next=("oracle-bench", "oracle-ask"),
            )
        },
        takes="up to ten minutes",
    ),
    Topic(
        "Oracles",
        "Benchmark an oracle",
        "How often does it name a word that it never saw, and does its confidence know?",
        {
            "oracle-bench": Form(
                ("oracle", "methods", "tiers", "contexts", "n_contexts", "targets"), next=("calibrate",)
            )
        },
        takes="two minutes, after training if there is no oracle yet",
    ),
    Topic(
        "Oracles",
        "Calibrate",
        "Do these confidences mean what they say, and can they be mended?",
        {
            "calibrate": Form(
                ("file", "split", "made_by"),
                {"file": str(_PROBES / "example-predictions.csv")},
                ("oracle-ask",),
            )
        },
    ),
    Topic(
        "Runs",
        "Compare runs",
        "Do detectors, probe sets or models agree on the heads, and on what they do?",
        {"compare": Form(("runs", "top", "published"), next=("ablate",))},
        takes="half a minute",
    ),
)
TOPICS = {topic.kind: topic for topic in _TOPICS}
"""By their addresses."""
FORMS = {kind: form for topic in _TOPICS for kind, form in topic.forms.items()}


def topic_of(kind: str) -> Topic:
    return next(topic for topic in _TOPICS if kind in topic.forms)
