"""Scoring confidences, and fitting calibrators to them."""

from interp.analysis.instrument import Form, Instrument, Page, Parts

CALIBRATE = Instrument(
    kind="calibrate",
    name="calibrate",
    summary="Score confidences, and fit calibrators",
    doc=(
        "Accuracy, ECE, Brier score, NLL and AUROC with intervals, and four calibrators tested on held-out "
        "words."
    ),
    parts=Parts("..settings:CalibrateSettings", ".compute:plan", ".result:Calibration", __name__),
    needs_model=False,
    arguments=("file",),
    omits=("progress",),
    progress=False,
    positional="file",
    reads=("file",),
    page=Page("Oracles", "Calibrate", "Do these confidences mean what they say, and can they be mended?"),
    form=Form(
        ("file", "split", "made_by"), example_files={"file": "example-predictions.csv"}, next=("oracle-ask",)
    ),
)
