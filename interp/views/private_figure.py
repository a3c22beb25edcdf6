"""Plotly figures without the button that uploads them, since they hold users' prompts."""

from typing import Any

import plotly.graph_objects as go
import plotly.io as pio

CONFIG = {"displaylogo": False, "showSendToCloud": False}


def _configured(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"config": CONFIG | (options.get("config") or {})}


class Figure(go.Figure):
    """Plotly keeps that setting apart from a figure, so each way of showing one passes it on."""

    def show(self, *args: Any, **options: Any) -> Any:
        return super().show(*args, **_configured(options))

    def to_html(self, config: dict[str, Any] | None = None, *args: Any, **options: Any) -> str:
        return super().to_html(CONFIG | (config or {}), *args, **options)

    def write_html(self, file: Any, config: dict[str, Any] | None = None, *args: Any, **options: Any) -> Any:
        return super().write_html(file, CONFIG | (config or {}), *args, **options)

    def _repr_mimebundle_(self, *args: Any, **options: Any) -> dict[str, Any]:
        return super()._repr_mimebundle_(*args, **_configured(options))

    def _ipython_display_(self) -> None:
        if pio.renderers.render_on_display and pio.renderers.default:
            self.show()
        else:
            super()._ipython_display_()


def private(figure: go.Figure) -> Figure:
    figure.__class__ = Figure  # in place: a copy would check every value again
    return figure
