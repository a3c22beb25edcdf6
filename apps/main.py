"""The script that Streamlit runs."""

from interp.apps.navigation import run

run()
