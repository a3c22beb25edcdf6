"""A result on the page: its findings, its figures, its data and the lines that reproduce it."""

from collections.abc import Callable

import streamlit as st

from interp.apps import heads_views, other_views
from interp.apps.widgets import choose, errors_shown, figure_picker, panels, paragraph, table
from interp.runs.result import Result
from interp.workbench.report import render
from interp.workbench.reproduce import python_lines, shell_line


def _any_result(result: Result) -> None:
    figure_picker(result)
    panels(result)


def _head_browser(result: Result) -> None:
    view = heads_views.browser(result)
    figure_picker(result, skip=("heads", "map", "promoted", "spectrum"), **view)


_VIEWS: dict[str, Callable[..., None]] = {
    "card": _head_browser,
    "forget": other_views.forgetting,
    "oracle-ask": other_views.answer,
    "oracle-bench": other_views.benchmark,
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
        if result.path:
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
