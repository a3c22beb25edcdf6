"""An instrument's page: its form, its job's progress, and one of its runs."""

import streamlit as st

from interp.apps import jobs, state
from interp.apps.form import settings_form
from interp.apps.topics import Topic
from interp.apps.views import show_result
from interp.apps.widgets import errors_shown
from interp.errors import InterpError
from interp.workbench.catalogue import Entry, find_runs


def _pick_run(kind: str, entries: list[Entry]) -> str | None:
    """The run in the URL, else the one this tab last saw here, else the newest of an unedited model."""
    own = [entry for entry in reversed(entries) if entry.record and entry.record.kind == kind]
    labels = {entry.name: entry.label for entry in own}
    unedited = (entry.name for entry in own if entry.record and not entry.record.edits)
    name = st.query_params.get("run") or st.session_state.get(f"run:{kind}") or next(unedited, None)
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


def _form(topic: Topic, entries: list[Entry]) -> None:
    if (options := settings_form(topic, entries)) is not None:
        try:
            state.open_view(jobs.start(topic.kind, options))
        except InterpError as error:
            st.session_state["refusal"] = error
        # The fields now start from what was sent, which makes them new widgets. Edits to the old ones would be lost.
        st.rerun()
    if refusal := st.session_state.pop("refusal", None):
        raise refusal


def instrument_page(topic: Topic) -> None:
    st.header(topic.title, anchor=False)
    st.caption(topic.question)
    entries = find_runs(state.root())
    with errors_shown():
        _form(topic, entries)
    if not (name := _pick_run(topic.kind, entries)):
        st.info(
            f"The form holds a working example. Press **Run**: on the small model it takes {topic.takes}."
        )
    elif result := jobs.follow(name):
        show_result(result, name)
