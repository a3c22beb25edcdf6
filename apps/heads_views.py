"""The head map with its drill-down, and the ablation curves."""

from typing import Any

import streamlit as st
from interp.apps import state
from interp.apps.widgets import chart, choose, paragraph

from interp.heads.attribute_result import Attribution
from interp.heads.find_result import label
from interp.heads.reading import HeadReading, one_head
from interp.heads.sweep_result import METRICS, AblationSweep
from interp.model.headset import Head, HeadSet


def _on_click(key: str) -> None:
    if points := st.session_state[key].selection.points:
        st.query_params["head"] = f"{int(points[0]['x'])}.{int(points[0]['y'])}"


def _select(heads: HeadSet, add: bool) -> None:
    names = [str(head) for head in heads]
    kept = [name for name in state.selected_heads() if name not in names]
    st.session_state["heads"] = kept + names * add
    st.session_state["sidebar_is_stale"] = True


def _head_bar(head: Head, top: HeadSet) -> None:
    if st.session_state.pop("sidebar_is_stale", False):  # a fragment cannot redraw the sidebar
        st.rerun()
    ticked = str(head) in state.selected_heads()
    title, jump, tick, best = st.columns([2, 2, 2, 2], vertical_alignment="center")
    title.subheader(f"Head {head}", anchor=False)
    key = f"jump:{head}"
    jump.selectbox(
        "Go to a head",
        [str(h) for h in top],
        index=None,
        key=key,
        accept_new_options=True,
        placeholder="Go to a top head, or type one",
        label_visibility="collapsed",
        on_change=lambda: st.query_params.update(head=st.session_state[key] or str(head)),
    )
    tick.checkbox(
        "Select this head",
        ticked,
        f"tick:{head}:{ticked}",
        on_change=_select,
        args=(HeadSet((head,)), not ticked),
    )
    best.button(f"Select the top {len(top)}", on_click=_select, args=(top, True))


def _show_reading(reading: HeadReading) -> None:
    centre = None
    if reading.is_long:
        chart(reading.plot(), "along-the-prompt")
        centre = st.slider("Show the text around position", 0, len(reading.tokens) - 1, reading.peak)
    st.html(reading.html(centre))


def browser(result: Any) -> None:
    """The map of an attribution or a heads run. A click on a head shows the prompt as that head saw it."""
    left, middle, _ = st.columns(3)
    count = min(10, len(result.table))
    if isinstance(result, Attribution):
        tokens = result.tables["targets"].token
        with left:
            raw = choose(
                "Form",
                [False, True],
                "raw",
                describe=lambda raw: "the paper's, without norms" if raw else "exact, in logits",
            )
        with middle:
            steps = [None, *range(len(tokens))] if len(tokens) > 1 else [None]
            step = choose(
                "Target token",
                steps,
                "step",
                describe=lambda i: "all, summed" if i is None else f"{i}: {tokens[i]!r}",
            )
        view: dict[str, Any] = {"step": step, "raw": raw}
        options, top = view, result.top(count)
    else:
        examples = result.examples
        with left:
            detector = choose("Detector", result.detectors, "detector", describe=lambda name: label(name)[0])
        with middle:
            numbers = examples.index.tolist() or [None]
            example = choose(
                "Example", numbers, "example", describe=lambda i: f"{examples.trial[i]}: {examples.answer[i]}"
            )
        view, options, top = (
            {"detector": detector},
            {"example": example, "raw": False},
            result.top(count, detector=detector),
        )

    try:
        head = one_head(st.query_params.get("head", top[0]), result.record)
    except ValueError as error:
        paragraph(str(error))
        head = top[0]
    figure = result.plot(marked=[head], **view)
    chart(figure, "head-map", on_select=lambda: _on_click("chart:head-map"), selection_mode="points")
    st.caption("Click a cell to see what that head read and wrote.")
    _head_bar(head, top)
    if options.get("example", 0) is not None:
        _show_reading(result.reading(head, **options))


def sweep(result: AblationSweep) -> None:
    """The curves, and the outputs behind any of their points."""
    first, second, third, fourth = st.columns(4)
    with first:
        name = choose(
            "Figure", list(result.figures()), "figure", describe=lambda text: METRICS.get(text, text)
        )
    with second:
        task = choose("Task", result.choices("task"), "task")
    with third:
        mode = choose("Ablation", result.choices("mode") or [None], "mode")
    conditions = result.tables["conditions"]
    with fourth:
        condition = choose(
            "Outputs under", conditions.condition.tolist(), "condition", describe=result.describe
        )
    options = {"grid": {"condition": condition, "task": task}, "dissociation": {"mode": mode}}
    chart(result.plot(name, **options.get(name, {"task": task, "mode": mode})), f"ablate-{name}")
    heads = conditions.heads[condition]
    paragraph(
        f"Outputs: {result.describe(condition)}" + (f": {heads.replace(',', ', ')}" if heads else ""),
        "font-weight:600",
    )
    trials = result.tables["trials"]
    shown = trials[(trials.condition == condition) & (trials.task == task)]
    st.dataframe(
        shown[["trial", "needle", "answer", "rival", "output", "accuracy", "gold_logprob"]],
        hide_index=True,
        height=250,
    )
