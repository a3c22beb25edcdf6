"""The choices that carry across pages: the model, the selected heads and their ablation."""

from typing import get_args

import streamlit as st

from interp.apps import state
from interp.apps.widgets import plain
from interp.heads.settings import Mode
from interp.model.headset import HeadSet

_MODELS = [
    "Qwen/Qwen3-8B",
    "Qwen/Qwen3-0.6B",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
]


def _drop_heads() -> None:
    st.session_state["heads"] = []


def show() -> None:
    started_with = state.launch_options().get("model")
    using, selected, ablating = (st.query_params.get(name) for name in state.CARRIED)
    if "heads" not in st.session_state:  # a new tab, or a reload
        mode = ablating if ablating in get_args(Mode) else None
        st.session_state.update(model=using or started_with, heads=selected.split(",") if selected else [])
        st.session_state.update(ablate=bool(mode), ablate_mode=mode or get_args(Mode)[0])
    with st.sidebar:
        st.selectbox(
            "Model",
            list(dict.fromkeys(filter(None, [st.session_state["model"], started_with, *_MODELS]))),
            index=None,
            key="model",
            accept_new_options=True,
            placeholder="The best that fits",
            on_change=_drop_heads,
            help="Pick one, or type a hub id or a folder. Left empty: Qwen3-8B if a GPU has room, else "
            "SmolLM2-135M-Instruct. It loads when you first run something.",
        )
        st.caption(plain(f"In memory: {state.background().loaded or 'no model'}"))
        heads = st.multiselect(
            "Selected heads",
            state.selected_heads(),
            key="heads",
            accept_new_options=True,
            placeholder="Tick a head, or type 23.2",
        )
        on = st.toggle(
            "Ablate them in new runs",
            key="ablate",
            disabled=not heads,
            help="This applies to every instrument but oracle training and With and without.",
        )
        mode = st.selectbox("Ablation", get_args(Mode), key="ablate_mode", disabled=not heads)
        model = st.session_state["model"]
        for name, value in zip(
            state.CARRIED,
            (model != started_with and model, ",".join(heads), on and heads and mode),
            strict=True,
        ):
            if value and st.query_params.get(name) != value:
                st.query_params[name] = value
            elif not value and name in st.query_params:
                del st.query_params[name]
        HeadSet.of(heads)
