"""How well each method finds the sentence whose deletion matters most."""

from interp.analysis.instrument import Form, Instrument, Page, Parts

CITE_BENCH = Instrument(
    kind="cite-bench",
    name="bench_cite",
    summary="Compare ways to cite a reply against deleting every sentence in turn",
    doc="The drops from deleting each method's top sentence and top three, against leave-one-out, and its cost.",
    parts=Parts("..settings:BenchSettings", ".compute:plan", ".result:CiteBenchmark", __name__),
    arguments=("trials",),
    reads_by_default="bundled harder cases",
    page=Page(
        "Sources",
        "Benchmark citations",
        "Does one pass find the sentence whose deletion matters most, and what do other methods find?",
        takes="about a minute",
    ),
    form=Form(("trials", "n_trials", "methods", "kinds"), next=("cite",)),
)
