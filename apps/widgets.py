"""Small pieces that every page uses. Users' text never goes through Markdown unescaped."""

import html
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any, TypeVar

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from interp.errors import InterpError
from interp.inputs import to_csv
from interp.runs.result import Result

T = TypeVar("T")
_LOG = logging.getLogger(__name__)


def plain(text: str) -> str:
    """`text` for a Streamlit element that reads Markdown."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


def paragraph(text: str, style: str = "") -> None:
    st.html(f'<p style="white-space:pre-wrap;margin:0;{style}">{html.escape(text)}</p>')


@contextmanager
def errors_shown() -> Iterator[None]:
    """Show an error as a sentence, and let the rest of the page appear."""
    try:
        yield
    except InterpError as error:
        st.error(plain(str(error)))
    except Exception as error:
        _LOG.exception("A page failed")
        st.error(
            plain(f"This view failed ({error!r:.200}). Reload the page; the app's terminal has the details.")
        )


def choose(
    label: str, options: Sequence[T], name: str, *, describe: Callable[[T], str] = str, slider: bool = False
) -> T:
    """A choice that the URL keeps under `name`. The first option is the default."""
    if len(options) == 1:
        return options[0]
    wanted = next((option for option in options if str(option) == st.query_params.get(name)), options[0])
    key = f"view:{name}:{st.query_params.get('run')}:{hash(tuple(map(str, options)))}"
    st.session_state.setdefault(key, wanted)
    if slider and len(options) > 400:  # too many for a slider to land on one
        value = st.number_input(label, min(options), max(options), key=key)  # type: ignore[type-var,call-overload]
    elif slider:
        value = st.select_slider(label, sorted(options), key=key, format_func=describe)  # type: ignore[type-var]
    else:
        value = st.selectbox(label, options, key=key, format_func=describe)
    if value != wanted:
        st.query_params[name] = str(value)
    return value


def chart(figure: go.Figure, name: str, **options: Any) -> Any:
    """A figure in the page's theme. Its toolbar saves it as an image."""
    config = {"displaylogo": False, "toImageButtonOptions": {"filename": name, "scale": 2}}
    figure.update_layout(template="streamlit")
    return st.plotly_chart(figure, key=f"chart:{name}", config=config, **options)


def table(frame: pd.DataFrame, name: str) -> None:
    st.dataframe(frame, hide_index=True)
    st.download_button(
        "Download CSV", lambda: to_csv(frame), f"{name}.csv", "text/csv", key=f"csv:{name}", on_click="ignore"
    )


def figure_picker(result: Result, skip: tuple[str, ...] = (), **settled: Any) -> None:
    """Any of a result's figures, with a widget for each of its options that the page has not `settled`."""
    figures = {name: draw for name, draw in result.figures().items() if name not in skip}
    if not figures:
        return
    available = result.options()
    columns = iter(st.columns(4) * 3)
    with next(columns):
        name = choose("Figure", list(figures), "figure", describe=lambda text: text.replace("_", " "))
    taken = signature(figures[name]).parameters
    chosen = {option: value for option, value in settled.items() if option in taken}
    for option in (option for option in taken if option in available and option not in settled):
        values = available[option]
        with next(columns) if len(values) > 1 else st.empty():
            label = option.replace("_", " ").capitalize()
            in_url = "line" if option == "run" else option  # there, run is the saved run's name
            chosen[option] = choose(label, values, in_url, slider=isinstance(values[0], int))
    chart(figures[name](**chosen), f"{result.kind}-{name}")


def panels(result: Result) -> None:
    for title, panel in result.panels().items():
        paragraph(title, "font-weight:600")
        st.html(panel)
