"""A result on the page: its findings, its figures, its data and the lines that reproduce it."""

from collections.abc import Callable
from inspect import signature

import streamlit as st
from interp.apps import heads_views
from interp.apps.widgets import chart, choose, errors_shown, paragraph, table

from interp.runs.result import Result
from interp.workbench.report import render
from interp.workbench.reproduce import python_lines, shell_line


def figure_picker(result: Result, skip: tuple[str, ...] = ()) -> None:
    """Any of a result's figures, with a widget for each option that the figure takes."""
    figures = {name: draw for name, draw in result.figures().items() if name not in skip}
    if not figures:
        return
    available = result.options()
    columns = iter(st.columns(4) * 3)
    with next(columns):
        name = choose("Figure", list(figures), "figure", describe=lambda text: text.replace("_", " "))
    chosen = {}
    for option in (option for option in signature(figures[name]).parameters if option in available):
        values = available[option]
        with next(columns) if len(values) > 1 else st.empty():
            label = option.replace("_", " ").capitalize()
            chosen[option] = choose(label, values, option, slider=isinstance(values[0], int))
    chart(figures[name](**chosen), f"{result.kind}-{name}")


def _any_result(result: Result) -> None:
    figure_picker(result)
    for title, panel in result.panels().items():
        paragraph(title, "font-weight:600")
        st.html(panel)


def _head_browser(result: Result) -> None:
    heads_views.browser(result)
    figure_picker(result, skip=("heads", "map"))


_VIEWS: dict[str, Callable[..., None]] = {
    "attribute": _head_browser,
    "heads": _head_browser,
    "heads-import": _head_browser,
    "ablate": heads_views.sweep,
}


@st.fragment
def _figures(result: Result) -> None:
    with errors_shown():
        _VIEWS.get(result.kind, _any_result)(result)


@st.fragment
def _data(result: Result, name: str) -> None:
    data, code = st.tabs(["Data", "Reproduce"])
    with data:
        chosen = choose("Table", list(result.tables), "table")
        table(result.tables[chosen], f"{result.kind}-{chosen}")
    with code:
        st.code(python_lines(result.record), "python", wrap_lines=True)
        st.code(shell_line(result.record), "bash", wrap_lines=True)
        st.code(f"interp.open_run({str(result.path)!r})", "python", wrap_lines=True)
    report = f"{name.replace('/', '-')}.html"
    st.download_button(
        "Download the report, with every figure",
        lambda: render({name: result}),
        report,
        "text/html",
        on_click="ignore",
    )


def show_result(result: Result, name: str) -> None:
    paragraph(result.headline, "font-size:1.15em;font-weight:600")
    for note in result.notes:
        paragraph(note, "border-left:3px solid #E69F00;padding-left:.7em")
    _figures(result)
    _data(result, name)
