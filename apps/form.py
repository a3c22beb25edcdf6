"""A form for any instrument, derived from its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import streamlit as st

from interp.apps import state
from interp.apps.topics import Topic
from interp.apps.widgets import plain
from interp.runs.fields import Option, as_text, options
from interp.runs.record import Record
from interp.workbench.catalogue import Entry
from interp.workbench.instruments import instrument

_LONG = ("prompt", "other_prompt", "prompt_a", "prompt_b")
_RUNS = {
    "heads": "heads",
    "oracle": "oracle-train",
    "targets": "oracle-train",
    "calibration": "calibrate",
    "file": "oracle-bench",
}
"""Settings that can name a saved run, with that run's kind."""
_SWITCH = {None: "automatic", True: "on", False: "off"}


def _label(option: Option) -> str:
    return option.name if len(option.name) == 1 else option.name.replace("_", " ").capitalize()


def _is_of(record: Record, model: str) -> bool:
    """Whether a run may be of `model`. Imported heads name theirs in their file, if at all."""
    own = record.model.get("id") or (record.facts.get("meta") or {}).get("model") or model
    return Path(str(own)).name == Path(model).name


def _run_picker(option: Option, start: Any, entries: list[Entry], key: str) -> str | None:
    kind, model = _RUNS[option.name], state.model_settings().model or state.background().loaded_id
    records = [
        (entry, entry.record)
        for entry in reversed(entries)
        if entry.record and entry.record.kind.removesuffix("-import") == kind
    ]
    names = {
        str(entry.path): entry.name
        for entry, record in records
        if record.tables and (not model or _is_of(record, model))
        if bool(record.settings.get("taboo")) == (option.name == "targets")
    }
    if kind == "heads" and (selected := ",".join(state.selected_heads())):
        names[selected] = f"the selected heads: {selected}"
    if start:
        names.setdefault(start, Path(start).name if option.name == "file" else start)
    first = None if option.name in ("targets", "calibration") or not names else 0
    return st.selectbox(
        _label(option),
        list(names),
        index=list(names).index(start) if start else first,
        format_func=lambda value: names.get(value, value),
        accept_new_options=True,
        placeholder="Made first, unless you type or upload one"
        if option.name in ("heads", "oracle")
        else "None",
        help=plain(option.help),
        key=f"{key}:{len(names)}",
    )


def _widget(option: Option, start: Any, entries: list[Entry], key: str) -> Any:
    """The option's value, or None where the user left it empty."""
    label, common = _label(option), dict[str, Any](help=plain(option.help), key=key)
    if option.name == "runs":
        names = {str(e.path): e.label for e in reversed(entries) if e.record and e.record.kind != "compare"}
        start = [path for path in start or list(names)[:2] if path in names]
        return st.multiselect(label, list(names), start, names.__getitem__, **common)
    if option.name in _RUNS and option.is_source and not key.startswith("form:heads-import"):
        return _run_picker(option, start, entries, key)
    if option.is_switch:
        values = list(_SWITCH)[option.default is not None :]
        return st.selectbox(label, values, values.index(start), _SWITCH.__getitem__, **common)
    if option.choices and option.is_list and start is None:
        return st.multiselect(label, option.choices, placeholder="automatic", **common) or None
    if option.choices and option.is_list:
        return st.multiselect(label, option.choices, start, placeholder="None", **common)
    if option.choices:
        return st.selectbox(label, option.choices, option.choices.index(start) if start else None, **common)
    if option.name in _LONG:
        return st.text_area(label, as_text(start), height=80, **common) or None
    return st.text_input(label, as_text(start), placeholder="automatic", **common) or None


def _grid(chosen: list[Option], start: Mapping[str, Any], entries: list[Entry], kind: str) -> dict[str, Any]:
    values, short = {}, [option for option in chosen if option.name not in _LONG]
    long = [option for option in chosen if option.name in _LONG]
    for row in [long, *(short[i : i + 4] for i in range(0, len(short), 4))]:
        for option, column in zip(
            row, st.columns(len(row) if row is long else 4) if row else (), strict=False
        ):
            with column:
                value = start.get(option.name, option.default)
                values[option.name] = _widget(
                    option, value, entries, f"form:{kind}:{option.name}:{hash(as_text(value))}"
                )
    return values


def starting_values(topic: Topic) -> dict[str, Any]:
    """The example, then what this tab last ran here, then the prompt that it last used anywhere."""
    values = topic.example | st.session_state.get(f"last:{topic.kind}", {})
    if topic.carries_prompt and "prompt" in st.session_state:
        values["prompt"] = st.session_state["prompt"]
    if "heads" in topic.example and state.selected_heads():
        values["heads"] = state.selected_heads()
    return values


def settings_form(topic: Topic, entries: list[Entry]) -> dict[str, Any] | None:
    """The options that the user changed, once the form is sent."""
    every = {option.name: option for option in options(instrument(topic.kind).settings)}
    start = starting_values(topic)
    with st.form(f"form:{topic.kind}"):
        values = _grid([every[name] for name in topic.main], start, entries, topic.kind)
        with st.expander("More settings and uploads"):
            values |= _grid(
                [o for name, o in every.items() if name not in topic.main], start, entries, topic.kind
            )
            uploads = {
                name: st.file_uploader(f"Upload {_label(option).lower()}", key=f"upload:{topic.kind}:{name}")
                for name, option in every.items()
                if option.is_source and not option.is_list
            }
        if not st.form_submit_button("Run", type="primary"):
            return None
    st.session_state[f"last:{topic.kind}"] = dict(values)
    if values.get("prompt") and topic.carries_prompt:
        st.session_state["prompt"] = values["prompt"]
    values |= {name: state.keep_upload(upload) for name, upload in uploads.items() if upload}
    # What is left at its default stays unset, so that the paper preset can change it.
    return {
        name: v for name, v in values.items() if v is not None and as_text(v) != as_text(every[name].default)
    }
