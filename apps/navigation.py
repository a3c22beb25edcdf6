"""The app's pages, and the frame around each."""

from functools import partial

import streamlit as st
from interp.apps import sidebar
from interp.apps.page import instrument_page
from interp.apps.topics import TOPICS
from interp.apps.widgets import errors_shown


def run() -> None:
    st.set_page_config(page_title="interp", page_icon="🔬", layout="wide")
    st.html("<style>.stMainBlockContainer { padding-top: 3.5rem }</style>")
    sections: dict[str, list[st.Page]] = {}
    for topic in TOPICS.values():
        page = st.Page(partial(instrument_page, topic), title=topic.title, url_path=topic.kind)
        sections.setdefault(topic.section, []).append(page)
    current = st.navigation(sections, expanded=True)
    with errors_shown():
        sidebar.show()
    with errors_shown():
        current.run()
