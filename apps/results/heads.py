"""The head map with its drill-down: what a head read and wrote, its card, and the model without it."""

from contextlib import suppress
from typing import Any

import streamlit as st

from interp.analysis.cards import card, is_alike
from interp.analysis.prompts import PromptSettings
from interp.apps import address, jobs, store
from interp.apps.results import selecting, trials
from interp.apps.widgets import (
    bound,
    chart,
    choose,
    figure_picker,
    panels,
    paragraph,
    plain,
    remark,
    token_view,
)
from interp.errors import InterpError
from interp.heads.attribute.result import Attribution
from interp.heads.find.result import RetrievalHeads, label
from interp.heads.trials.view import with_prompts
from interp.model import Head, HeadSet
from interp.runs.result import Result
from interp.workbench.reproduce import changed_settings

_FORMS = {
    "centred": "centred: what changes the prediction",
    "exact": "exact, in logits",
    "raw": "the paper's, without norms",
}
_TOP = 10


def _on_click(key: str) -> None:
    if points := st.session_state[key].selection.points:
        st.query_params["head"] = f"{int(points[0]['x'])}.{int(points[0]['y'])}"


def _head_bar(result: Any, head: Head, top: HeadSet) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        ablated = " (ablated)" if str(head) in result.record.ablated else ""
        st.subheader(f"Head {head}{ablated}", anchor=False, width="content")
        st.selectbox(
            "Go to a head",
            [str(h) for h in top],
            index=None,
            accept_new_options=True,
            placeholder="Go to a head",
            label_visibility="collapsed",
            width=150,
            **bound("jump", None, lambda typed: st.query_params.update(head=typed or str(head))),
        )
        selecting.controls(result, head, top)


def _related(shown: Result) -> dict[str, Result]:
    """The newest finished run of each kind that knows these heads: of the same model, under the same edits."""
    newest: dict[str, store.Run] = {}
    for run in store.runs("heads", "massive", "forget"):
        if (
            run.is_finished
            and is_alike(run.record, shown.record)
            and not run.record.settings.get("untrained")
        ):
            newest.setdefault(run.kind, run)
    found = {}
    for run in newest.values():
        with suppress(InterpError):  # the list of saved runs names damaged ones
            result = store.result(run.name)
            found[f"{result.title}: {run.title}"] = result
    return found


def _card(result: Any, head: Head) -> None:
    """All that this run and its like know of a head."""
    related, figures = _related(result), result.figures()
    st.dataframe(
        card(head, {"this run": result} | related),
        hide_index=True,
        height="content",
        column_config={"value": st.column_config.NumberColumn(format="%.3g")},
    )
    if result.kind == "attribute" and st.button(
        "Add promoted tokens, OV spectra, sink rates and ablation effects"
    ):
        jobs.start(jobs.following(result.record, "card", changed_settings(result.record)), head=str(head))
    for name in ("promoted", "spectrum"):
        if name in figures:
            chart(figures[name](head), name)


def _with_and_without(result: Attribution) -> None:
    """Ticking heads starts a short job; looking at another head starts none."""
    ticked, selection = st.session_state.pop("just ticked", False), address.selection()
    if not selection.heads or not selecting.is_the_sidebars(result):
        st.caption("Select heads to see what the model writes with and without them.")
        return
    options = {
        name: v for name, v in changed_settings(result.record).items() if name in PromptSettings.model_fields
    }
    request = jobs.following(
        result.record, "without", options | {"heads": selection.heads, "mode": selection.mode}
    )
    st.subheader("With and without the selected heads", anchor=False)
    if result.record.edits:
        remark("This starts from the unedited model, unlike the run above.")
    if not store.find(request.name) and (ticked or st.button("Generate with and without them")):
        store.background().submit(request)
    if (run := store.find(request.name)) and jobs.show_state(run) and run.is_finished:
        found = store.result(run.name)
        paragraph(found.headline)
        panels(found)
        chart(found.plot(), "with-and-without")


def _attribution_view(result: Attribution) -> tuple[dict[str, Any], dict[str, Any], HeadSet]:
    """The options of the map and of a head's reading, and the top heads."""
    if st.query_params.get("raw") == "True":  # an address of the paper's form
        st.query_params["form"] = "raw"
        del st.query_params["raw"]
    forms = list(_FORMS) if result.form().suffix else list(_FORMS)[1:]  # an old run lacks the centred one
    form = choose("Form", forms, "form", describe=_FORMS.__getitem__)
    count = len(result.tables["targets"])
    step = choose(
        "Target token",
        [None, *range(count)] if count > 1 else [None],
        "step",
        describe=lambda i: "all, summed" if i is None else f"{i}: {result.target(i)}",
    )
    view: dict[str, Any] = {"step": step, "raw": form == "raw", "centred": form == "centred"}
    reading = view if "attention" in result.arrays else view | {"step": None}  # else only their sum is kept
    return view, reading, result.top(min(_TOP, len(result.table)), centred=form != "exact")


def _ranking_view(result: RetrievalHeads) -> tuple[dict[str, Any], dict[str, Any] | None, HeadSet]:
    examples = result.examples
    detector = choose("Detector", result.detectors, "detector", describe=lambda name: label(name)[0])
    example = choose(
        "Trial shown token by token",
        examples.index.tolist() or [None],
        "example",
        describe=lambda i: f"{examples.trial[i]}: {examples.answer[i]}",
    )
    reading = None if example is None else {"example": example}
    return {"detector": detector}, reading, result.top(min(_TOP, len(result.table)), detector=detector)


def browser(result: Attribution | RetrievalHeads) -> None:
    """A click on a head shows the prompt as that head saw it."""
    with st.container(horizontal=True):
        view, reading, top = (
            _attribution_view(result) if isinstance(result, Attribution) else _ranking_view(result)
        )
    above = st.container()  # charts are slow to draw, so the text that answers a click is sent first
    with st.container():
        try:
            head = result.head(st.query_params.get("head", top[0]))
            st.caption(
                f"Click a cell to see {'its scores' if reading is None else 'what that head read and wrote'}."
            )
        except InterpError as error:
            head = top[0]
            st.warning(plain(f"{error} Head {head} is shown."))
    _head_bar(result, head, top)
    if reading is not None:
        token_view(result.reading(head, **reading).view(), "reading")
    figure = result.plot(marked=[head], **view)
    figure.update_layout(hovermode="closest", hoverdistance=-1)  # all of a wide cell takes the click
    with above:
        chart(figure, "head-map", on_select=lambda: _on_click("chart:head-map"), selection_mode="points")
    _card(result, head)
    if isinstance(result, Attribution):
        _with_and_without(result)
    figure_picker(result, skip=("heads", "map", "promoted", "spectrum"), **view)
    if "trials" in result.tables:
        trials.browser(with_prompts(result.tables), result.record)
