"""An instrument's page: its form, its job's progress, and one of its runs."""

from collections.abc import Mapping
from typing import Any

import streamlit as st
from interp.apps import state
from interp.apps.form import settings_form
from interp.apps.topics import Topic
from interp.apps.views import show_result
from interp.apps.widgets import errors_shown, plain

from interp.workbench.background import Job, Request
from interp.workbench.catalogue import Entry, find_runs
from interp.workbench.instruments import instrument


def start(kind: str, options: Mapping[str, Any], *, edited: bool = True) -> str:
    """Queue a job with this tab's model and ablation, and return its run's name."""
    settings = instrument(kind).settings.build(options)
    edits = (state.edit_settings(),) if edited else ()
    return state.background().submit(Request(kind, settings, state.model_settings(), *edits))


@st.fragment(run_every=0.5)
def progress(job: Job) -> None:
    """A job's bar and its cancel button. The page is drawn again when the job ends."""
    if not job.active:
        st.rerun()
    monitor = job.monitor
    units = f" ({monitor.done} of {monitor.total} units)" if monitor.total > 1 else ""
    text = "Waiting for another job" if job.state == "waiting" else monitor.label + units
    bar, button = st.columns([6, 1], vertical_alignment="bottom")
    bar.progress(monitor.fraction, plain("Cancelling…" if monitor.cancel.is_set() else text))
    button.button("Cancel", on_click=job.cancel, key=f"cancel:{job.request.name}", width="stretch")


def job_status(name: str) -> Job | None:
    """Show the state of the job behind a run, if this server has one."""
    job = state.background().jobs.get(name)
    if job and job.active:
        progress(job)
    elif job and job.state == "failed":
        st.error(plain(job.error))
    elif job and job.state == "cancelled":
        st.info("Cancelled. Finished units are kept.")
        st.button("Resume", on_click=state.background().submit, args=(job.request,), key=f"resume:{name}")
    return job


def _open(name: str) -> None:
    st.query_params.from_dict({"run": name})


def _pick_run(kind: str, entries: list[Entry]) -> str | None:
    """The run in the URL, else the one this tab last saw here, else the newest."""
    labels = {
        entry.name: (
            f"{entry.name} · {record.model.get('id', '').rsplit('/', 1)[-1]} · "
            f"{record.created[:16].replace('T', ' ')}"
        )
        for entry in reversed(entries)
        if (record := entry.record) and record.kind == kind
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
                on_change=lambda: _open(st.session_state[key]),
            )
    return name


def instrument_page(topic: Topic) -> None:
    st.header(topic.title, anchor=False)
    st.caption(topic.question)
    entries = find_runs(state.root())
    with errors_shown():
        if (options := settings_form(topic, entries)) is not None:
            _open(start(topic.kind, options))
    if not (name := _pick_run(topic.kind, entries)):
        st.info(
            f"The form holds a working example. Press **Run**: on the small model it takes {topic.takes}."
        )
        return
    job = job_status(name)
    if job and job.state != "finished" and not (job.state != "failed" and job.monitor.done):
        return
    with errors_shown():
        try:
            result = state.result(name)
        except ValueError:
            if job and job.state != "finished":  # its units so far do not make a result yet
                return
            raise
        show_result(result, name)
