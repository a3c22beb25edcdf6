"""A direction in every block: the difference of two sets of texts' mean activations, or a probe's weights."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from interp.activations.features import features_stage, stored_features
from interp.activations.probe_apply import notes_on_the_model
from interp.activations.probe_result import open_probes
from interp.activations.settings import DirectionSettings
from interp.activations.sides import read_side
from interp.analysis.probing import Folds, make_folds
from interp.analysis.prompts import recorded
from interp.analysis.study import Plan
from interp.errors import InterpError
from interp.hashing import fingerprint
from interp.inputs import digest
from interp.model import Framing, Model, prompt_text
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.stats.intervals import mean_interval
from interp.wording import counted

_FOLDS = 5
Features = Float[np.ndarray, "text block d_model"]
Sides = Bool[np.ndarray, " text"]


def difference_of_means(x: Features, is_towards: Sides) -> Float[np.ndarray, "block d_model"]:
    return x[is_towards].mean(0) - x[~is_towards].mean(0)


def _held_out(x: Features, is_towards: Sides, folds: Folds) -> Float[np.ndarray, "text block"]:
    """How far each text lies along a direction that was found without it, from the middle between the sides."""
    along = np.zeros(x.shape[:2])
    for train, test in (fold for fold in folds if len(set(is_towards[fold[0]])) == 2):
        direction = difference_of_means(x[train], is_towards[train])
        middle = x[train][is_towards[train]].mean(0) - direction / 2
        lengths = np.maximum(np.linalg.norm(direction, axis=-1), 1e-30)
        along[test] = ((x[test] - middle) * direction).sum(-1) / lengths
    return along


def _groups(towards: list[str], away: list[str]) -> list[str]:
    """The texts that are held out together: copies, or in lists that may be pairs, the two in one place.

    A text whose twin helps to make the direction would lie on the twin's side.
    """
    may_be_pairs = len(towards) == len(set(towards)) == len(away) == len(set(away))
    return towards + (towards if may_be_pairs else away)


def _tested(x: Features, is_towards: Sides, groups: Sequence[str], seed: int) -> dict[str, Any]:
    """`separation` is d′: how many deviations the two sides' held-out texts lie apart."""
    folds = make_folds(is_towards.tolist(), groups, _FOLDS, seed)
    shuffled = np.random.default_rng(seed).permutation(is_towards)
    along = _held_out(x, is_towards, folds)
    spread = np.sqrt((along[is_towards].var(0) + along[~is_towards].var(0)) / 2)
    columns = {"separation": difference_of_means(along, is_towards) / np.maximum(spread, 1e-30)}
    columns |= mean_interval((along > 0) == is_towards[:, None], groups).columns("accuracy")
    return columns | mean_interval((_held_out(x, shuffled, folds) > 0) == shuffled[:, None], groups).columns(
        "shuffled"
    )


def _find(
    settings: DirectionSettings,
    towards: list[str],
    away: list[str],
    x: Features,
    model: Model,
    _: Sequence[Any],
) -> Output:
    is_towards, block = np.arange(len(x)) < len(towards), x.shape[1] // 2
    summary = pd.DataFrame({"block": range(x.shape[1]), "n": len(x)})
    if min(len(set(towards)), len(set(away))) > 1:
        summary = summary.assign(**_tested(x, is_towards, _groups(towards, away), settings.seed))
        block = summary.separation.idxmax()
    about = {"site": settings.site, "block": block if settings.block is None else settings.block}
    about["meaning"] = f"the mean of {counted(len(towards), 'text')} less that of {len(away):,}"
    tables = {"summary": summary, "about": pd.DataFrame([about])}
    return Output(tables, {"directions": difference_of_means(x, is_towards)})


def _given(content: Output, model: Model, _: Sequence[Any]) -> Output:
    return content


def _from_a_probe(model: Model, settings: DirectionSettings) -> Plan:
    probes = open_probes(settings.probe)
    notes, content = (
        notes_on_the_model(probes, model),
        probes.direction_content(settings.label, settings.block),
    )
    stage = Stage("direction", [Unit(partial(_given, content), ["the probe"])])
    return Plan([stage], {"probe": fingerprint(probes.arrays["weights"])}, notes=notes)


def plan(model: Model, settings: DirectionSettings) -> Plan:
    if settings.towards is None:
        return _from_a_probe(model, settings)
    if settings.block is not None and settings.block >= model.info.n_layers:
        raise InterpError(f"{model.info.id} has blocks 0 to {model.info.n_layers - 1}, not {settings.block}.")
    sides, settings = (
        {"towards": read_side(settings.towards), "away": read_side(settings.away)},
        settings.without_sources(),
    )
    towards, away = (list(map(prompt_text, side)) for side in sides.values())
    if set(towards) == set(away):
        raise InterpError(
            "towards and away hold the same texts, so no direction leads from one to the other."
        )
    prompts = [
        settings.framed(model, text, what=f"Text {number} of {side}")
        for side, texts in sides.items()
        for number, text in enumerate(texts, 1)
    ]

    def finding(earlier: Mapping[str, Output]) -> list[Unit]:
        return [Unit(partial(_find, settings, towards, away, stored_features(earlier)), ["the texts"])]

    stages = [
        features_stage(settings.site, settings.pool, [prompt.ids for prompt in prompts]),
        Stage("direction", finding),
    ]
    both = len(set(towards) & set(away))
    notes = [f"The two sides have {counted(both, 'text')} in common."] if both else []
    inputs = {name: digest(list(map(recorded, side))) for name, side in sides.items()}
    return Plan(stages, inputs, notes=notes, framing=Framing.of_all(prompt.framing for prompt in prompts))
