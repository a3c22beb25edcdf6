"""Training oracles and taboo targets."""

from interp.analysis.instrument import Form, Instrument, Page, Parts

ORACLE_TRAIN = Instrument(
    kind="oracle-train",
    name="train_oracle",
    summary="Train a LoRA oracle, or taboo targets",
    doc=(
        "Train a LoRA oracle, or with `taboo`, a target for each word. The run's folder is also a peft "
        "folder."
    ),
    parts=Parts("..settings:TrainSettings", ".compute:plan", ".result:TrainedAdapters", __name__),
    default_out="runs/oracle",
    reads=("taboo", "rows", "texts", "corpus"),
    reads_by_default="bundled tasks",
    page=Page(
        "Oracles",
        "Train an oracle",
        "Teach a LoRA to read this model's activations, or make targets that hide a word.",
        takes="up to ten minutes",
    ),
    form=Form(
        ("preset", "tasks", "steps", "rows", "texts", "corpus", "taboo", "chats", "other_chats"),
        next=("oracle-bench", "oracle-ask"),
        ablated=False,
    ),
)
