"""The Streamlit front end: widgets and layout, no mathematics."""
