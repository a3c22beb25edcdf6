"""What each instrument's page says, which settings it puts first, and its working example."""

from dataclasses import dataclass, field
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


PROMPT = (
    "The key to the boathouse is kept by Oliver. The nets are mended by Katie. The boathouse key is kept by"
)

TOPICS = {
    topic.kind: topic
    for topic in (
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
        ),
        Topic(
            "heads-import",
            "Heads",
            "Import heads",
            "Browse the heads that the LOCOS or Retrieval Head project released, and ablate them here.",
            ("file",),
        ),
        Topic(
            "compare",
            "Runs",
            "Compare runs",
            "Do detectors, probe sets or models agree on the heads, and on what ablating them does?",
            ("runs", "k"),
        ),
    )
}
