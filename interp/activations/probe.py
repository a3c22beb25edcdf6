"""Linear probes by block, on labelled texts."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from interp.activations.features import features_stage, stored_features
from interp.activations.settings import ProbeSettings
from interp.activations.sides import TEXT
from interp.analysis.probing import Folds, fitted_weights, held_out_predictions, make_folds
from interp.analysis.prompts import MESSAGES, prompts_in
from interp.analysis.study import Plan
from interp.inputs import Column, digest, read_rows
from interp.inputs.labels import case_notes
from interp.model import Framing, Given, Model, prompt_text
from interp.probes import topics
from interp.runs.job import Stage, Unit
from interp.runs.output import Output

_COLUMNS = [TEXT, MESSAGES, Column("label"), Column("group", required=False)]


def _labelled(source: Any) -> tuple[pd.DataFrame, list[Given]]:
    """With the prompts themselves, of which the table has the words."""
    rows = read_rows(topics() if source is None else source, _COLUMNS, what="labelled texts")
    given = prompts_in(rows, TEXT.name)
    texts = list(map(prompt_text, given))
    # Copies of one text form a group, so that none is tested after training on another.
    groups = [
        text if row["group"] is None else row["group"].strip() for text, row in zip(texts, rows, strict=True)
    ]
    return pd.DataFrame(
        {"text": texts, "label": [row["label"].strip() for row in rows], "group": groups}
    ), given


def _fit(
    settings: ProbeSettings,
    labels: Mapping[str, np.ndarray],
    folds: Folds,
    x: np.ndarray,
    _: Model,
    blocks: Sequence[int],
) -> Output:
    parts = []
    for arm, truth in labels.items():
        predicted, _confidence = held_out_predictions(x, truth, folds, settings.strength)
        columns = {"item": range(len(truth)), "predicted": predicted, "correct": predicted == truth}
        parts.append(pd.DataFrame({"block": blocks[0], "labels": arm} | columns))
    weights, biases = fitted_weights(x, labels["true"], settings.strength)
    means = np.stack([x[labels["true"] == label].mean(0) for label in np.unique(labels["true"])])
    arrays = {"weights": weights, "biases": biases, "means": means}
    return Output(
        {"predictions": pd.concat(parts)}, {name: a[None].astype(np.float32) for name, a in arrays.items()}
    )


def plan(model: Model, settings: ProbeSettings) -> Plan:
    (table, given), settings = _labelled(settings.texts), settings.without_sources()
    true = table.label.to_numpy(object)
    folds = make_folds(true.tolist(), table.group.tolist(), settings.folds, settings.seed)
    labels = {"true": true, "shuffled": np.random.default_rng(settings.seed).permutation(true)}
    prompts = [settings.framed(model, text, what=f"Text {n}") for n, text in enumerate(given, 1)]
    texts = [prompt.ids for prompt in prompts]

    def fits(earlier: Mapping[str, Output]) -> list[Unit]:
        x = stored_features(earlier)
        fit = partial(_fit, settings, labels, folds)
        return [Unit(partial(fit, x[:, block]), [block]) for block in range(x.shape[1])]

    listed = Unit(partial(_listed, table), ["the texts"])
    stages = [
        Stage("texts", [listed]),
        features_stage(settings.site, settings.pool, texts),
        Stage("fit", fits),
    ]
    notes = case_notes(table.label, "labels") + case_notes(table.group[table.group != table.text], "groups")
    framing = Framing.of_all(prompt.framing for prompt in prompts)
    return Plan(
        stages, {"texts": digest([table.to_dict("list"), texts])}, {"folds": len(folds)}, notes, framing
    )


def _listed(table: pd.DataFrame, model: Model, _: Sequence[Any]) -> Output:
    return Output({"texts": table})
