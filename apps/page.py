"""An instrument's page: its form, its job's progress, and one of its runs."""

import streamlit as st
from interp.apps import jobs, state
from interp.apps.form import settings_form
from interp.apps.topics import Topic
from interp.apps.views import show_result
from interp.apps.widgets import errors_shown

from interp.workbench.catalogue import Entry, find_runs


def _pick_run(kind: str, entries: list[Entry]) -> str | None:
    """The run in the URL, else the one this tab last saw here, else the newest."""
    labels = {
        entry.name: entry.label for entry in reversed(entries) if entry.record and entry.record.kind == kind
    }
    name = st.query_params.get("run") or st.session_state.get(f"run:{kind}") or next(iter(labels), None)
    if name:
        st.query_params["run"] = st.session_state[f"run:{kind}"] = name
        names, key = list(dict.fromkeys([name, *labels])), f"pick:{kind}:{name}:{len(labels)}"
        if len(names) > 1:
            st.selectbox(
                "Run shown",
                names,
                format_func=lambda n: labels.get(n, n),
                key=key,
                on_change=lambda: state.open_view(st.session_state[key]),
            )
    return name


def instrument_page(topic: Topic) -> None:
    st.header(topic.title, anchor=False)
    st.caption(topic.question)
    entries = find_runs(state.root())
    with errors_shown():
        if (options := settings_form(topic, entries)) is not None:
            state.open_view(jobs.start(topic.kind, options))
    if not (name := _pick_run(topic.kind, entries)):
        st.info(
            f"The form holds a working example. Press **Run**: on the small model it takes {topic.takes}."
        )
    elif result := jobs.follow(name):
        show_result(result, name)
