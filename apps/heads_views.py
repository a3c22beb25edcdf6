"""The head map with its drill-down, and the ablation curves."""

from typing import Any

import streamlit as st

from interp.apps import jobs, state
from interp.apps.widgets import chart, choose, panels, paragraph
from interp.heads.attribute_result import Attribution
from interp.heads.find_result import label
from interp.heads.reading import HeadReading, one_head
from interp.heads.settings import PromptSettings
from interp.heads.sweep_result import METRICS, AblationSweep
from interp.model.headset import Head, HeadSet
from interp.workbench.card_result import card
from interp.workbench.reproduce import changed_settings

_FORMS = {
    "centred": "centred: what changes the prediction",
    "exact": "exact, in logits",
    "raw": "the paper's, without norms",
}


def _on_click(key: str) -> None:
    if points := st.session_state[key].selection.points:
        st.query_params["head"] = f"{int(points[0]['x'])}.{int(points[0]['y'])}"


def _select(heads: HeadSet, add: bool) -> None:
    names = [str(head) for head in heads]
    kept = [name for name in state.selected_heads() if name not in names]
    st.session_state["heads"] = kept + names * add
    st.session_state["sidebar_is_stale"] = st.session_state["just_ticked"] = True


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
    strip, centre = st.container(), None
    if reading.is_long:
        centre = st.slider("Show the text around position", 0, len(reading.tokens) - 1, reading.peak)
    st.html(reading.html(centre))
    if reading.is_long:
        with strip:
            chart(reading.plot(), "along-the-prompt")


def _card(result: Any, head: Head) -> None:
    """All that this run and the model's other saved runs know of a head."""
    related, figures = state.related(result), result.figures()
    left, right = st.columns([3, 2])
    with left if "promoted" in figures else st.container():
        table = card(head, {"this run": result} | related)
        st.dataframe(
            table,
            hide_index=True,
            height="content",
            column_config={"value": st.column_config.NumberColumn(format="%.3g")},
        )
        if result.kind == "card" and not any(other.kind == "heads" for other in related.values()):
            st.page_link(state.page("heads"), label="Find retrieval heads, to add each detector's score here")
        if result.kind == "attribute" and st.button(
            "Add promoted tokens, OV spectra, sink rates and ablation effects"
        ):
            state.go_to(
                "card",
                run=jobs.start("card", changed_settings(result.record), model=state.model_of(result)),
                head=str(head),
            )
    if "promoted" in figures:
        with right:
            chart(figures["promoted"](head), "promoted")
    if "spectrum" in figures:
        chart(figures["spectrum"](head), "spectrum")


def _with_and_without(result: Attribution) -> None:
    """Ticking heads starts a short job; looking at another head starts none."""
    if not (heads := state.selected_heads()):
        st.caption("Select heads to see what the model writes with and without them.")
        return
    settings, ticked = result.record.settings, st.session_state.pop("just_ticked", False)
    key = f"without:{result.path}:{heads}:{st.session_state['ablate_mode']}"
    st.subheader("With and without the selected heads", anchor=False)
    if key not in st.session_state and (ticked or st.button("Generate with and without them")):
        options = {name: settings[name] for name in PromptSettings.model_fields if name in settings}
        options |= {"heads": heads, "mode": st.session_state["ablate_mode"]}
        st.session_state[key] = jobs.start("without", options, model=state.model_of(result))
    if key in st.session_state and (found := jobs.follow(st.session_state[key])):
        paragraph(found.headline)
        panels(found)
        chart(found.plot(), "with-and-without")


def browser(result: Any) -> dict[str, Any]:
    """The map of an attribution or a heads run. A click on a head shows the prompt as that head saw it.

    It returns the map's options, for the page's other figures.
    """
    left, middle, _ = st.columns(3)
    count = min(10, len(result.table))
    if isinstance(result, Attribution):
        tokens = result.tables["targets"].token
        with left:
            if st.query_params.get("raw") == "True":  # an address of the paper's form
                st.query_params["form"] = "raw"
                del st.query_params["raw"]
            forms = list(_FORMS)[not result.form().suffix :]
            form = choose("Form", forms, "form", describe=_FORMS.__getitem__)
        with middle:
            steps = [None, *range(len(tokens))] if len(tokens) > 1 else [None]
            step = choose(
                "Target token",
                steps,
                "step",
                describe=lambda i: "all, summed" if i is None else f"{i}: {result.target(i)}",
            )
        view: dict[str, Any] = {"step": step, "raw": form == "raw", "centred": form == "centred"}
        options, top = view, result.top(count, centred=form != "exact")
        if step is not None and "attention" not in result.arrays:  # its sources are kept only as a sum
            options = view | {"step": None}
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
    above = st.container()  # charts are slow to draw, so the text that answers a click is sent first
    st.caption("Click a cell to see what that head read and wrote.")
    _head_bar(head, top)
    if options.get("example", 0) is not None:
        _show_reading(result.reading(head, **options))
    figure = result.plot(marked=[head], **view)
    figure.update_layout(hovermode="closest", hoverdistance=-1)  # all of a wide cell takes the click
    with above:
        chart(figure, "head-map", on_select=lambda: _on_click("chart:head-map"), selection_mode="points")
    _card(result, head)
    if isinstance(result, Attribution):
        _with_and_without(result)
    return view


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
