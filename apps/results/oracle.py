"""An oracle's answer, and a benchmark's single items."""

import streamlit as st

from interp.apps.widgets import chart, choose, figure_picker, panels, paragraph
from interp.oracle.ask.result import OracleAnswer
from interp.oracle.bench.result import OracleBenchmark


def answer(result: OracleAnswer) -> None:
    for name, draw in result.figures().items():
        chart(draw(), f"oracle-{name}")
    panels(result)


def benchmark(result: OracleBenchmark) -> None:
    """The figures, then the items behind them."""
    figure_picker(result)
    rows, items = result.tables["predictions"], result.tables["items"].set_index("item")
    rows = rows[rows.vocabulary == st.query_params.get("vocabulary", rows.vocabulary[0])]
    first = rows[rows.method == rows.method.iloc[0]].set_index("item")
    st.subheader("Single items", anchor=False)
    columns = st.columns([1, 1, 1, 3])
    for column, name in zip(columns, ("tier", "word", "correct"), strict=False):
        with column:
            wanted = choose(name.capitalize(), ["all", *first[name].astype(str).unique()], f"item_{name}")
            first = first if wanted == "all" else first[first[name].astype(str) == wanted]
    with columns[3]:
        labels = {
            row.Index: f"{row.Index}: {row.word}, answered {row.answer!r} at {row.confidence:.2f}"
            for row in first.itertuples()
        }
        number = choose("Item", list(labels), "item", describe=labels.__getitem__)
    item = items.loc[number]
    paragraph(f"Item {number}, with the word {item.word!r}. The text:", "font-weight:600")
    paragraph(item.text)
    paragraph(f"Tokens read: {item.read!r}. Question: {item.question}", "opacity:.7")
    st.dataframe(
        rows[rows.item == number][["method", "answer", "confidence", "correct", "tokens", "shares", "reply"]],
        hide_index=True,
    )
