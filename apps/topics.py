"""What each instrument's page says, which settings it puts first, and its working example."""

from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class Topic:
    kind: str
    section: str
    title: str
    question: str
    main: tuple[str, ...]
    """The settings that are not folded away."""
    example: dict[str, Any] = field(default_factory=dict)
    takes: str = "seconds"
    """How long the example takes on the small model and two cores."""
    needs: tuple[str, str] | None = None
    """A setting that names another instrument's run. Left empty, that instrument is run first."""

    @property
    def carries_prompt(self) -> bool:
        """Whether the prompt of other pages makes sense here. Patching needs a matching second one."""
        return "prompt" in self.example and "other_prompt" not in self.example


_PROBES = files("interp.probes")
PROMPT = (
    "The parcel was signed for by Oliver. It rained all day. Question: Who signed for the parcel? "
    "Answer: It was signed for by"
)

TOPICS = {
    topic.kind: topic
    for topic in (
        Topic(
            "card",
            "Heads",
            "Head cards",
            "What does each head do on this prompt? Click one to see all that is known of it.",
            ("prompt", "target", "versus", "chat"),
            {"prompt": PROMPT, "chat": False},
            takes="half a minute",
        ),
        Topic(
            "attribute",
            "Heads",
            "Attribute a token",
            "Which heads and MLPs write this next token, and from which words of the prompt?",
            ("prompt", "target", "versus", "chat"),
            {"prompt": PROMPT, "chat": False},
        ),
        Topic(
            "heads",
            "Heads",
            "Find retrieval heads",
            "Which heads write the answer from a fact hidden in a long text?",
            ("trials", "lengths", "depths", "n_trials"),
            takes="half a minute",
        ),
        Topic(
            "ablate",
            "Heads",
            "Ablate heads",
            "What breaks without those heads, compared with bottom and random ones?",
            ("heads", "k", "mode", "detectors"),
            takes="about a minute",
            needs=("heads", "heads"),
        ),
        Topic(
            "without",
            "Heads",
            "With and without",
            "What does the model write, and expect next, with these heads and without them?",
            ("prompt", "heads", "mode", "chat"),
            {"prompt": PROMPT, "heads": ["23.2", "23.7", "23.1", "23.0", "28.0"], "chat": False},
        ),
        Topic(
            "heads-import",
            "Heads",
            "Import heads",
            "Browse the heads that the LOCOS or Retrieval Head project released, and ablate them here.",
            ("file",),
            {"file": str(_PROBES / "example-heads.json")},
        ),
        Topic(
            "capture",
            "Activations",
            "Explore activations",
            "What is in the residual stream, token by token and block by block?",
            ("prompt", "sites", "chat"),
            {"prompt": PROMPT, "chat": False},
        ),
        Topic(
            "patch",
            "Activations",
            "Patch two prompts",
            "Where does the difference between two prompts live on its way to the answer?",
            ("prompt", "other_prompt", "target", "versus", "site", "chat"),
            {
                "prompt": "The capital of France is the city of",
                "other_prompt": "The capital of Italy is the city of",
                "chat": False,
            },
        ),
        Topic(
            "steer",
            "Activations",
            "Steer",
            "What does the model write when a direction is added to its state?",
            ("prompt", "towards", "away", "scales", "site"),
            {
                "prompt": "I think that this town is",
                "towards": "It is lovely, warm and full of joy",
                "away": "It is awful, cold and full of pain",
                "chat": False,
            },
        ),
        Topic(
            "probe",
            "Activations",
            "Linear probes",
            "From which block on can a label be read linearly?",
            ("texts", "site", "pool", "folds"),
            takes="half a minute",
        ),
        Topic(
            "massive",
            "Massive activations",
            "Through depth",
            "Where are the outsized residual entries, what writes them, and what happens without them?",
            ("prompt", "text", "window", "max_windows"),
            {"window": 128, "max_windows": 4},
            takes="half a minute",
        ),
        Topic(
            "lifecycle",
            "Massive activations",
            "Across checkpoints",
            "When in training did they appear, and did their channels stay the same?",
            ("model", "checkpoints", "block", "position"),
            {"model": ["EleutherAI/pythia-70m"]},
            takes="a minute, after downloading eight checkpoints",
        ),
        Topic(
            "lifecycle-train",
            "Massive activations",
            "Train and watch",
            "How does weight decay shape their rise, peak and decline in a small model trained here?",
            ("decays", "seeds", "steps", "fork_decay"),
            takes="a minute and a half",
        ),
        Topic(
            "forget",
            "Forgetting",
            "Forgetting curves",
            "How fast does the difference between two prompts fade from each block? Empty both "
            "prompts to use the bundled pairs.",
            ("prompt_a", "prompt_b", "length", "continuations", "controls", "text"),
            {
                "prompt_a": "Keep this in mind: the ferry leaves at dawn from the north pier.",
                "prompt_b": "Keep this in mind: the bread needs an hour in a hot oven.",
            },
            takes="half a minute",
        ),
        Topic(
            "oracle-ask",
            "Oracles",
            "Ask an oracle",
            "What do these tokens' activations say, and how sure is the answer?",
            ("prompt", "oracle", "question", "block", "methods", "calibration"),
            {"prompt": "The code word is lantern, so", "chat": False},
            takes="seconds, after some minutes of training if there is no oracle yet",
            needs=("oracle", "oracle-train"),
        ),
        Topic(
            "oracle-train",
            "Oracles",
            "Train an oracle",
            "Teach a LoRA to read this model's activations, or make taboo targets that hide a word.",
            ("preset", "tasks", "steps", "taboo"),
            takes="up to ten minutes",
        ),
        Topic(
            "oracle-bench",
            "Oracles",
            "Benchmark an oracle",
            "How often does it name a word that it never saw in training, and does its confidence know?",
            ("oracle", "methods", "tiers", "n_contexts"),
            takes="two minutes, after training if there is no oracle yet",
            needs=("oracle", "oracle-train"),
        ),
        Topic(
            "calibrate",
            "Oracles",
            "Calibrate",
            "Do these confidences mean what they say, and can they be mended? It needs no model.",
            ("file", "split"),
            {"file": str(_PROBES / "example-predictions.csv")},
        ),
        Topic(
            "compare",
            "Runs",
            "Compare runs",
            "Do detectors, probe sets or models agree on the heads, and on what ablating them does?",
            ("runs", "top"),
            takes="half a minute",
            needs=("runs", "heads"),
        ),
    )
}
