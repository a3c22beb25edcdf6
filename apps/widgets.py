"""Small pieces that every page uses. Users' text never goes through Markdown unescaped."""

import html
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from interp.errors import InterpError
from interp.inputs import to_csv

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
    if slider:
        value = st.select_slider(label, sorted(options), key=key, format_func=describe)  # type: ignore[type-var]
    else:
        value = st.selectbox(label, options, key=key, format_func=describe)
    if value != wanted:
        st.query_params[name] = str(value)
    return value  # type: ignore[return-value]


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
