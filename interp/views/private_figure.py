"""Plotly figures without the button that uploads them, since they hold users' prompts, and as image files."""

import os
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import plotly.io as pio

from interp.errors import InterpError

FORMATS = ("pdf", "svg", "png")
CONFIG = {"displaylogo": False, "showSendToCloud": False}


def _configured(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"config": CONFIG | (options.get("config") or {})}


class Figure(go.Figure):
    """Plotly keeps that setting apart from a figure, so each way of showing one passes it on."""

    def image(self, kind: str, *, width: int | None = None, height: int | None = None) -> bytes:
        """The content of a file in one of `FORMATS`. An installed Chrome or Chromium draws it, offline."""
        import kaleido
        from kaleido.errors import ChromeNotFoundError

        size = {"width": width or self.layout.width or 900, "height": height or self.layout.height or 450}
        options: Any = size | {"format": kind, "scale": 3 if kind == "png" else 1}
        try:  # by default kaleido would fetch MathJax
            return kaleido.calc_fig_sync(self.to_dict(), opts=options, kopts={"mathjax": False})
        except ChromeNotFoundError:
            raise InterpError(
                "Saving a figure needs Chrome or Chromium. Install one, or run plotly_get_chrome in a terminal."
            ) from None

    def save(
        self, path: str | os.PathLike[str], *, width: int | None = None, height: int | None = None
    ) -> Path:
        """Write the figure as PDF, SVG or PNG, by the file's ending. A PNG has three pixels to each of the size's."""
        file = Path(path).expanduser()
        if (kind := file.suffix[1:].lower()) not in FORMATS:
            raise InterpError(f"End {file.name} in .pdf, .svg or .png. For a web page, use write_html.")
        content = self.image(kind, width=width, height=height)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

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
