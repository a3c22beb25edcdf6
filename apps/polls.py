"""Keeps the polls of the job list and the progress bar apart from what the user does.

Streamlit serves the timer of a fragment like a click, and has no option for anything else. That goes wrong in two
ways. A poll carries every widget's value, so it can deliver a click a second time, or bring back an earlier value. And
a poll that arrives as a redraw ends takes that redraw's place, so the browser never gets its last elements.
"""

from streamlit.proto.ClientState_pb2 import ClientState
from streamlit.runtime.app_session import AppSession

JOB_LIST, PROGRESS = 1.0, 0.45
"""Seconds between polls. In step with each other, the same one would always find the other under way."""
NO_JOB = 4.0
"""The job list's, while it only waits for another tab's job. Each poll makes the browser go over the whole page."""

_streamlits_own = AppSession.request_rerun


def _request_rerun(self: AppSession, client_state: ClientState | None) -> None:
    if client_state is not None and client_state.is_auto_rerun:
        if self._scriptrunner is not None:  # a redraw is under way, and the next poll comes soon
            return
        client_state.ClearField("widget_states")
    _streamlits_own(self, client_state)


def keep_apart() -> None:
    """From now on, in this process, a poll changes no widget and is skipped during a redraw."""
    AppSession.request_rerun = _request_rerun  # type: ignore[method-assign]
