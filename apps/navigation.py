"""The app's pages, and the frame around each."""

from functools import partial

import streamlit as st

from interp.apps import sidebar
from interp.apps.home import home
from interp.apps.page import instrument_page
from interp.apps.saved import saved_runs
from interp.apps.topics import TOPICS
from interp.apps.widgets import errors_shown


def run() -> None:
    st.set_page_config(page_title="interp", page_icon="🔬", layout="wide", initial_sidebar_state=270)
    st.html("<style>.stMainBlockContainer { padding: 4rem 3rem }</style>")
    pages = {
        "home": st.Page(home, title="Home", default=True),
        "runs": st.Page(saved_runs, title="Saved runs", url_path="runs"),
    }
    sections: dict[str, list[st.Page]] = {"": [pages["home"]]}
    for topic in TOPICS.values():
        pages[topic.kind] = st.Page(partial(instrument_page, topic), title=topic.title, url_path=topic.kind)
        sections.setdefault(topic.section, []).append(pages[topic.kind])
    sections["Runs"].insert(0, pages["runs"])
    st.session_state["pages"] = pages
    current = st.navigation(sections, position="top")
    with errors_shown():
        sidebar.show()
    with errors_shown():
        current.run()
