"""Asking an oracle about some tokens' activations."""

from interp.analysis.instrument import Form, Instrument, Page, Parts

ORACLE_ASK = Instrument(
    kind="oracle-ask",
    name="ask_oracle",
    summary="Ask an oracle about activations, with its confidence",
    doc=(
        "Ask about the activations of `prompt`'s tokens. Edits in force change what is read, never the "
        "oracle."
    ),
    parts=Parts("..settings:AskSettings", ".compute:plan", ".result:OracleAnswer", __name__),
    arguments=("prompt", "question"),
    progress=False,
    page=Page(
        "Oracles",
        "Ask an oracle",
        "What do these tokens' activations say, and how sure is the answer?",
        takes="seconds, after some minutes of training if there is no oracle yet",
    ),
    form=Form(
        ("prompt", "positions", "oracle", "question", "block", "methods", "calibration", "target"),
        example={"prompt": "The code word is lantern, so", "chat": False},
        next=("oracle-bench",),
        needs=("oracle", "oracle-train"),
    ),
)
