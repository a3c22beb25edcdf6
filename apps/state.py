"""What the server shares between tabs, and what each tab keeps to itself."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import streamlit as st

from interp.errors import InterpError
from interp.runs.output import write_atomically
from interp.runs.result import Result
from interp.workbench.background import Background
from interp.workbench.instruments import open_run
from interp.workbench.models import EditSettings, ModelSettings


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


@st.cache_resource(max_entries=6, show_spinner=False)
def _open(path: Path, changed: tuple[int, ...]) -> Result:
    return open_run(path)


def result(name: str) -> Result:
    """A saved run, read again only when its folder has changed."""
    path = run_path(name)
    return _open(path, tuple(p.stat().st_mtime_ns for p in (path / "run.json", path / "units") if p.exists()))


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


def model_settings() -> ModelSettings:
    """This tab's model."""
    options, chosen = launch_options(), st.session_state.get("model") or None
    if chosen != options.get("model"):  # these belong to the model that the app was started with
        options = {
            name: value
            for name, value in options.items()
            if name not in ("revision", "yarn", "trust_remote_code")
        }
    return ModelSettings.build(options | {"model": chosen})


def selected_heads() -> list[str]:
    return list(st.session_state.get("heads", []))


def edit_settings() -> EditSettings:
    """This tab's ablation, if it is switched on."""
    if not (st.session_state.get("ablate") and selected_heads()):
        return EditSettings()
    return EditSettings(ablate=",".join(selected_heads()), ablate_mode=st.session_state["ablate_mode"])
