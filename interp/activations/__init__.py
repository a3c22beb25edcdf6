"""Look at activations, patch them, steer with them and probe them."""

from interp.analysis.instrument import EXAMPLE_PROMPT, Form, Instrument, Page, Parts

CAPTURE = Instrument(
    kind="capture",
    name="capture",
    summary="Capture any sites, with attention patterns and the logit lens",
    doc="The activations at any sites, for a prompt or a corpus. `result[site]` is an array [token, ...].",
    parts=Parts(".settings:CaptureSettings", ".capture:plan", ".capture_result:Activations", __name__),
    arguments=("prompt",),
    progress=False,
    reads=("corpus",),
    page=Page(
        "Activations", "Explore activations", "What is in each token's state, and where does it attend?"
    ),
    form=Form(
        ("prompt", "corpus", "sites", "chat"),
        example=EXAMPLE_PROMPT | {"explore": True},
        next=("card", "oracle-ask"),
        replaces={"corpus": ("prompt",)},
    ),
)

PATCH = Instrument(
    kind="patch",
    name="patch_prompts",
    summary="Patch activations from one prompt into another",
    doc=(
        "Copy one activation at a time from `prompt`'s run into `other_prompt`'s, and see how far the answer "
        "follows."
    ),
    parts=Parts(".settings:PatchSettings", ".patching:plan", ".results:Patching", __name__),
    arguments=("prompt", "other_prompt"),
    page=Page(
        "Activations", "Patch two prompts", "Where does their difference live on its way to the answer?"
    ),
    form=Form(
        ("prompt", "other_prompt", "align", "site", "target", "versus", "chat"),
        example={
            "prompt": "The capital of France is the city of",
            "other_prompt": "The capital of Italy is the city of",
            "chat": False,
        },
        next=("card", "capture"),
    ),
)

STEER = Instrument(
    kind="steer",
    name="compare_steering",
    summary="Generate with a steering vector, beside a random one",
    doc=(
        "Generate with a vector added at several scales, beside no vector and a random one of the same "
        "length."
    ),
    parts=Parts(".settings:SteerSettings", ".steering:plan", ".results:Steering", __name__),
    arguments=("prompt",),
    progress=False,
    page=Page("Activations", "Steer", "What does the model write when a direction is added to its state?"),
    form=Form(
        ("prompt", "towards", "away", "vector", "scales", "site"),
        example={
            "prompt": "I think that this town is",
            "towards": "It is lovely, warm and full of joy",
            "away": "It is awful, cold and full of pain",
            "chat": False,
        },
        next=("capture",),
        replaces={"vector": ("towards", "away")},
    ),
)

PROBE = Instrument(
    kind="probe",
    name="probe_layers",
    summary="Fit linear probes by block on labelled texts",
    doc="How well a cross-validated linear probe reads the labels from each block, beside shuffled labels.",
    parts=Parts(".settings:ProbeSettings", ".probe:plan", ".results:Probes", __name__),
    arguments=("texts",),
    reads=("texts",),
    reads_by_default="bundled topics",
    page=Page(
        "Activations",
        "Linear probes",
        "From which block on can a label be read linearly?",
        takes="half a minute",
    ),
    form=Form(("texts", "site", "pool", "folds"), next=("compare",)),
)
