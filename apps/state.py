"""What the server shares between tabs, and what each tab keeps to itself."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st

from interp.errors import InterpError
from interp.runs.output import write_atomically
from interp.runs.result import Result
from interp.workbench.background import Background
from interp.workbench.catalogue import find_runs
from interp.workbench.compare import compare
from interp.workbench.instruments import open_run
from interp.workbench.models import EditSettings, ModelSettings

CARRIED = ("using", "selected", "ablating")
"""The sidebar's choices in the URL, so that they survive a reload."""


def root() -> Path:
    return Path(os.environ.get("INTERP_RUNS", "runs")).resolve()


@st.cache_resource(show_spinner=False)
def _background(folder: Path) -> Background:
    return Background(folder)


def background() -> Background:
    return _background(root())


def run_path(name: str) -> Path:
    """The folder of the run that a URL names. It cannot lead out of the runs folder."""
    path = Path(os.path.normpath(root() / name))
    if not path.is_relative_to(root()):
        raise InterpError(f"{name} is not inside the runs folder. Choose a run from the list.")
    return root() if (root() / "run.json").exists() else path


@st.cache_resource(max_entries=12, show_spinner=False)
def _open(path: Path, changed: tuple[int, ...]) -> Result:
    return open_run(path)


def _changed(path: Path) -> tuple[int, ...]:
    return tuple(p.stat().st_mtime_ns for p in (path / "run.json", path / "units") if p.exists())


def result(name: str) -> Result:
    """A saved run, read again only when its folder has changed."""
    return _open(run_path(name), _changed(run_path(name)))


@st.cache_resource(max_entries=4, show_spinner=False)
def _compare(paths: tuple[Path, ...], changed: tuple[tuple[int, ...], ...]) -> Result:
    return compare(paths)


def comparison(names: list[str]) -> Result:
    paths = tuple(map(run_path, names))
    return _compare(paths, tuple(map(_changed, paths)))


def related(shown: Result) -> dict[str, Result]:
    """The newest finished run of each kind that knows something of the heads of `shown`'s unedited model."""
    newest = {
        record.kind: entry.name
        for entry in find_runs(root())
        if (record := entry.record)
        and record.kind in ("heads", "massive", "forget")
        and record.status == "finished"
        if record.is_of_the_same_model(shown.record)
        and not record.edits
        and not record.settings.get("untrained")
    }
    found = {}
    for name in newest.values():
        with suppress(InterpError):  # the list of saved runs names damaged ones
            found[name] = result(name)
    return found


def page(name: str) -> Any:
    return st.session_state["pages"][name]


def go_to(name: str, **view: str) -> None:
    st.switch_page(page(name), query_params=view)


def open_view(*runs: str) -> None:
    """Show these runs, and forget the choices made for the last one."""
    kept = {name: st.query_params[name] for name in CARRIED if name in st.query_params}
    st.query_params.from_dict({"run": runs, **kept})


def keep_upload(upload: Any) -> str:
    """Store an upload under its content's hash, so that a run can name it and be repeated."""
    data = upload.getvalue()
    path = root() / ".uploads" / hashlib.sha256(data).hexdigest()[:16] / Path(upload.name).name
    try:
        write_atomically(path, data)
    except OSError as error:
        raise InterpError(
            f"Cannot store the upload in {root()}: {error.strerror}. Start with another --runs."
        ) from error
    return str(path)


def launch_options() -> dict[str, Any]:
    return json.loads(os.environ.get("INTERP_MODEL", "{}"))


def model_settings(chosen: str | None = None) -> ModelSettings:
    """This tab's model, or the `chosen` one."""
    options, chosen = launch_options(), chosen or st.session_state.get("model") or None
    if chosen != options.get("model"):  # these belong to the model that the app was started with
        options = {
            name: value
            for name, value in options.items()
            if name not in ("revision", "yarn", "trust_remote_code")
        }
    return ModelSettings.build(options | {"model": chosen})


def model_of(shown: Result) -> ModelSettings:
    """The model for a follow-up on a run, which is the run's own."""
    return model_settings(shown.record.model.get("id"))


def has_released_oracle(model: ModelSettings) -> bool:
    from interp.model.loading import FLAGSHIP, default_model

    return Path(model.model or default_model(model.device)).name == Path(FLAGSHIP).name


def selected_heads() -> list[str]:
    return list(st.session_state.get("heads", []))


def edit_settings() -> EditSettings:
    """This tab's ablation, if it is switched on."""
    if not (st.session_state.get("ablate") and selected_heads()):
        return EditSettings()
    return EditSettings(ablate=",".join(selected_heads()), ablate_mode=st.session_state["ablate_mode"])
