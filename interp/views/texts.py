"""Texts beside each other, as HTML."""

from collections.abc import Mapping
from html import escape


def side_by_side(texts: Mapping[str, str]) -> str:
    """Each text under its title."""
    column = (
        '<div style="flex:1 1 14em;min-width:0"><b>{}</b><div '
        'style="white-space:pre-wrap;overflow-wrap:anywhere">{}</div></div>'
    )
    columns = "".join(column.format(escape(title), escape(text)) for title, text in texts.items())
    return f'<div style="display:flex;flex-wrap:wrap;gap:1.5em">{columns}</div>'
