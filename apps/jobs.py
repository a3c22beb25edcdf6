"""Starting background jobs with this tab's model and ablation, and showing how they stand."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from interp.apps import state
from interp.apps.topics import TOPICS
from interp.apps.widgets import plain
from interp.runs.result import Result
from interp.workbench.background import Job, Request
from interp.workbench.instruments import instrument
from interp.workbench.models import EditSettings, ModelSettings


def start(kind: str, options: Mapping[str, Any], *, model: ModelSettings | None = None) -> str:
    """Queue a job, after the one that makes its input if none is given, and return its run's name."""
    model, before, options = model or state.model_settings(), None, dict(options)
    setting, maker = TOPICS[kind].needs or ("", "")
    if (
        setting
        and not options.get(setting)
        and not (maker == "oracle-train" and state.has_released_oracle(model))
    ):
        before = Request(maker, instrument(maker).settings.build({}), model)
        options[setting] = str(state.root() / before.name)
    # With the tab's ablation on, the intact arm of "with and without" would lack the heads too.
    edits = EditSettings() if kind in ("oracle-train", "without") else state.edit_settings()
    return state.background().submit(
        Request(kind, instrument(kind).settings.build(options), model, edits, before)
    )


@st.fragment(run_every=0.5)
def _progress(job: Job, shown: bool) -> None:
    """A job's bar and its cancel button. The page is drawn again when the job ends, or has a first part to show."""
    if not job.active or (not shown and _has_part(job)):
        st.rerun()
    monitor = job.monitor
    units = f" ({monitor.done} of {monitor.total} units)" if monitor.total > 1 else ""
    text = "Waiting for another job" if job.state == "waiting" else monitor.label + units
    bar, button = st.columns([6, 1], vertical_alignment="bottom")
    bar.progress(monitor.fraction, plain("Cancelling…" if monitor.cancel.is_set() else text))
    button.button("Cancel", on_click=job.cancel, key=f"cancel:{job.request.name}", width="stretch")


def _has_part(job: Job) -> bool:
    return job.monitor.total > 4 and job.monitor.done > 0


def follow(name: str) -> Result | None:
    """Show the state of the job behind a run, if this server has one, and return as much of a result as there is."""
    job = state.background().jobs.get(name)
    if job is None or job.state == "finished":
        return state.result(name)
    if job.active:
        _progress(job, _has_part(job))
    elif job.state == "failed":
        st.error(plain(job.error))
        return None
    else:
        st.info("Cancelled. Finished units are kept.")
        if st.button("Resume", key=f"resume:{name}"):
            state.background().submit(job.request)
            st.rerun()
    try:
        return state.result(name) if job.state == "cancelled" or _has_part(job) else None
    except ValueError:  # its units so far do not make a result yet
        return None
