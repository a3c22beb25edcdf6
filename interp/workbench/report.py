"""One self-contained HTML file for a run, or for a folder of runs."""

import os
from html import escape
from pathlib import Path

import pandas as pd
from plotly.offline import get_plotlyjs

from interp.errors import InterpError
from interp.runs.output import write_atomically
from interp.runs.record import to_json
from interp.runs.result import Result
from interp.views.token_view import TokenView
from interp.workbench import titles
from interp.workbench.catalogue import find_runs
from interp.workbench.instruments import open_run
from interp.workbench.reproduce import python_lines, shell_line

_ROWS, _CELL = 200, 2000
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em; color: #1c1c1c }
h1 { margin: 1.5em 0 0 } h1 + p { color: #666; margin-top: 0 } summary { cursor: pointer; margin: .4em 0 }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .2em .7em; text-align: right; border: 0; border-bottom: 1px solid #e4e4e4; white-space: pre }
.table { overflow: auto; max-height: 36em } pre { background: #f5f5f5; padding: .8em; overflow: auto }
.note { border-left: 3px solid #e69f00; background: #fdf6e5; padding: .4em .8em }
"""
# Whatever a stranger's run holds, the page loads nothing and sends nothing.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="interp">'


def _cut(text: str) -> str:
    return text if len(text) <= _CELL else f"{text[:_CELL]} … ({len(text):,} characters)"


def _table(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if value is None or (isinstance(value, float) and value != value):
            return ""
        return f"{value:.4g}" if isinstance(value, float) else escape(_cut(str(value)))

    head = "".join(f"<th>{escape(str(column))}</th>" for column in table.columns)
    rows = ("".join(f"<td>{cell(v)}</td>" for v in row) for row in table.head(_ROWS).itertuples(index=False))
    more = (
        f"<p>The first {_ROWS} of {len(table):,} rows; the run's folder has all.</p>"
        if len(table) > _ROWS
        else ""
    )
    return f'<div class="table"><table><tr>{head}</tr><tr>{"</tr><tr>".join(rows)}</tr></table></div>{more}'


def _folded(title: str, content: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{content}</details>"


def _panel(panel: str | TokenView) -> str:
    return panel.html() if isinstance(panel, TokenView) else panel


def _section(name: str, result: Result) -> str:
    record = result.record
    state = "" if record.status == "finished" else f" ({record.state})"
    parts = [
        f"<h1>{escape(result.title)}{state}</h1>",
        f"<p>{escape(' · '.join(filter(None, [titles.title(record, result.path), result.caption, name])))}</p>",
    ]
    parts += [f"<p><b>{escape(result.headline)}</b></p>"]
    parts += [f'<p class="note">{escape(note)}</p>' for note in result.notes]
    parts.append(_table(result.brief()))
    parts += [
        result.plot(shown).to_html(full_html=False, include_plotlyjs=False) for shown in result.figures()
    ]
    parts += [f"<h3>{escape(title)}</h3>{_panel(panel)}" for title, panel in result.panels().items()]
    parts += ["<h3>Data</h3>", *(_folded(title, _table(table)) for title, table in result.tables.items())]
    lines = f"<pre>{escape(python_lines(record))}</pre><pre>{escape(shell_line(record))}</pre>"
    parts += [
        _folded("Reproduce", lines),
        _folded("Record", f"<pre>{escape(to_json(record.model_dump(), 1))}</pre>"),
    ]
    return "\n".join(parts)


def render(results: dict[str, Result], problems: list[str] | None = None) -> str:
    """The report of `results`, by name."""
    body = [f'<p class="note">{escape(problem)}</p>' for problem in problems or ()]
    body += [_section(name, result) for name, result in results.items()]
    return (
        f'{_OPENING}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>interp: {escape(', '.join(results))}</title><style>{_STYLE}</style>"
        f"<script>{get_plotlyjs()}</script><body>{''.join(body)}</body></html>"
    )


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING.encode()


def write_report(
    run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> Path:
    """Write the report of the run, or of all the runs, in the folder `run`. The default is report.html there."""
    results, problems = {}, []
    for entry in find_runs(run):
        try:
            results[entry.name] = open_run(entry.path)
        except InterpError as error:
            problems.append(str(error))
    if not results:
        raise InterpError(
            problems[0] if problems else f"{run} holds no run. Give a folder written by --out or save()."
        )
    path = Path(out).expanduser() if out else Path(run).expanduser() / "report.html"
    try:
        if path.is_dir():
            raise InterpError(f"{path} is a folder. Give --out a file, such as {path / 'report.html'}.")
        if path.exists() and not overwrite and not _is_report(path):
            raise InterpError(
                f"{path} exists and is not a report. Move it, or use `interp report` with --out or --overwrite."
            )
        write_atomically(path, render(results, problems).encode())
    except OSError as error:
        raise InterpError(
            f"Cannot write {path}: {error.strerror}. Choose another file with --out."
        ) from error
    return path
