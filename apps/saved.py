"""The page of saved runs. It never loads a model."""

import pandas as pd
import streamlit as st

from interp.apps import jobs, state
from interp.apps.views import show_result
from interp.apps.widgets import paragraph, plain
from interp.workbench.catalogue import Entry, find_runs
from interp.workbench.instruments import INSTRUMENTS


def _row(entry: Entry) -> dict[str, str]:
    if not (record := entry.record):
        return {"run": entry.name, "state": "cannot be opened"}
    return {
        "run": entry.name,
        "state": record.status,
        "started (UTC)": record.created[:16].replace("T", " "),
        "model": record.model.get("id", ""),
        "edits": ", ".join(str(edit.get("heads", edit.get("kind"))) for edit in record.edits),
        "instrument": INSTRUMENTS[record.kind].summary,
    }


def saved_runs() -> None:
    st.header("Saved runs", anchor=False)
    st.caption(
        plain(f"Every run in {state.root()}. Copy a cluster's folder here, or start the app with --runs.")
    )
    entries = find_runs(state.root())[::-1]
    if not entries:
        st.info("There are none yet. Whatever you run in the app is saved here.")
        st.page_link(state.page("home"), label="Run a first example")
        return
    st.dataframe(
        pd.DataFrame(map(_row, entries)).fillna(""), hide_index=True, height=min(260, 38 + 35 * len(entries))
    )
    for entry in entries:
        if entry.problem:
            st.warning(plain(entry.problem))
    sound = {entry.name: entry for entry in entries if entry.record}
    in_url = [name for name in st.query_params.get_all("run") if name in sound]
    st.session_state.setdefault("saved:chosen", in_url)
    names = st.multiselect(
        "Open one run, or compare several",
        list(sound),
        format_func=lambda name: sound[name].label,
        key="saved:chosen",
        placeholder="Choose runs",
    )
    if names != in_url:
        state.open_view(*names)
    if len(names) > 1:
        show_result(state.comparison(names), "comparison")
    elif names and (result := jobs.follow(names[0])):
        paragraph(result.title, "font-size:1.5em;font-weight:600")
        if result.record.status != "finished":
            st.button("Look again for finished units")
        show_result(result, names[0])
