"""What the forgetting and oracle pages add to their figures."""

import streamlit as st

from interp.apps import jobs, state
from interp.apps.widgets import chart, choose, figure_picker, panels, paragraph, plain
from interp.forgetting import figures
from interp.forgetting.result import Forgetting
from interp.oracle.ask_result import OracleAnswer
from interp.oracle.bench_result import OracleBenchmark
from interp.workbench.catalogue import find_runs
from interp.workbench.reproduce import changed_settings

_PILLS = 120


def forgetting(result: Forgetting) -> None:
    figure_picker(result)
    saved = {
        e.name: e.label
        for e in find_runs(state.root())
        if e.record and e.record.kind == "forget" and e.record.tables and e.path != result.path
    }
    if not saved:
        return
    key = f"overlay:{result.path}"
    st.session_state.setdefault(key, [name for name in st.query_params.get_all("overlay") if name in saved])
    st.query_params["overlay"] = names = st.multiselect(
        "Overlay saved runs", list(saved), format_func=saved.__getitem__, key=key
    )
    if names:
        runs = {"this run": result} | {name: state.result(name) for name in names}
        summary, curves = (
            figures.overlay({name: run.tables[table] for name, run in runs.items()})
            for table in ("summary", "curves")
        )
        caption = "; ".join(dict.fromkeys(run.caption for run in runs.values()))
        block = choose(
            "Block of the overlay",
            [-1, *range(summary.block.max() + 1)],
            "overlay_block",
            describe=lambda b: "each run's last" if b < 0 else str(b),
        )
        chart(figures.curves(summary, curves, caption, block), "forgetting-overlay")
        chart(figures.alphas(summary, caption), "alpha-overlay")


def answer(result: OracleAnswer) -> None:
    """The answer's distribution and confidences, and a form to ask again about other tokens."""
    panels(result)
    for (name, draw), column in zip(result.figures().items(), st.columns(2), strict=False):
        with column:
            chart(draw(), f"oracle-{name}")
    facts, tokens = result.record.facts, result.record.facts["tokens"]
    with st.form(f"again:{result.path}"):
        if len(tokens) <= _PILLS:
            positions = st.pills(
                "Tokens to read",
                range(len(tokens)),
                selection_mode="multi",
                default=facts["positions"],
                format_func=lambda i: plain(f"{i} {tokens[i]!r}"),
            )
        else:
            first, last = st.slider(
                "Positions to read", 0, len(tokens) - 1, (min(facts["positions"]), max(facts["positions"]))
            )
            positions = list(range(first, last + 1))
        left, right = st.columns(2)
        layer = left.slider("Block to read", 0, result.record.model["n_layers"] - 1, facts["layer"])
        question = right.text_input("Question about them", facts["question"])
        if st.form_submit_button("Ask about these tokens"):
            options = changed_settings(result.record) | {
                "positions": sorted(positions),
                "block": layer,
                "question": question,
            }
            state.go_to(result.kind, run=jobs.start(result.kind, options, model=state.model_of(result)))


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
