"""Linear probes by block, on labelled texts."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.activations.settings import ProbeSettings
from interp.analysis.probing import Folds, held_out_predictions, make_folds
from interp.analysis.study import Plan
from interp.errors import InterpError
from interp.inputs import Column, digest, read_rows
from interp.inputs.labels import case_notes
from interp.model import Batch, Framing, Model, Row, Seen, Site, batches, download, every, require_finite
from interp.probes import topics
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.result import FAILED

_COLUMNS = [Column("text"), Column("label"), Column("group", required=False)]


def _labelled(source: Any) -> pd.DataFrame:
    table = pd.DataFrame(read_rows(topics() if source is None else source, _COLUMNS, what="labelled texts"))
    # Copies of one text form a group, so that none is tested after training on another.
    groups = [row.text if pd.isna(row.group) else row.group.strip() for row in table.itertuples()]
    return table.assign(label=table.label.str.strip(), group=groups)


def _features(settings: ProbeSettings, model: Model, texts: Sequence[list[int]]) -> Output:
    pooled: list[Tensor] = []

    def pool(site: Site, x: Seen) -> None:
        by_text = []
        for row, ids in enumerate(texts):
            first = len(ids) - 1 if settings.pool == "last" else min(1, len(ids) - 1)
            by_text.append(x.of(row, range(first, len(ids))).float().mean(0))
        pooled.append(torch.stack(by_text))

    batch = Batch(model, [Row(ids) for ids in texts], cache=False)
    batch.run(watch=dict.fromkeys(every(settings.site, model.info), pool))
    features = download(pooled, dim=1)
    require_finite(features, "activations")
    return Output(arrays={"features": features.numpy()})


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
    return Output({"predictions": pd.concat(parts)})


def plan(model: Model, settings: ProbeSettings) -> Plan:
    table, settings = _labelled(settings.texts), settings.without_sources()
    true = table.label.to_numpy(object)
    folds = make_folds(true.tolist(), table.group.tolist(), settings.folds, settings.seed)
    labels = {"true": true, "shuffled": np.random.default_rng(settings.seed).permutation(true)}
    prompts = [settings.framed(model, text, what=f"Text {n}") for n, text in enumerate(table.text, 1)]
    texts = [prompt.ids for prompt in prompts]
    reading = [
        Unit(partial(_features, settings), part, sum(map(len, part)), max(map(len, part)))
        for part in batches(texts, len, 2048)
    ]

    def fits(earlier: Mapping[str, Output]) -> list[Unit]:
        if FAILED in earlier["features"].tables:
            raise InterpError(
                "Some texts ran out of memory even alone. Shorten them, or use a larger machine."
            )
        x = earlier["features"].arrays["features"]
        fit = partial(_fit, settings, labels, folds)
        return [Unit(partial(fit, x[:, block]), [block]) for block in range(x.shape[1])]

    listed = Unit(partial(_listed, table), ["the texts"])
    stages = [Stage("texts", [listed]), Stage("features", reading), Stage("fit", fits)]
    notes = case_notes(table.label, "labels") + case_notes(table.group[table.group != table.text], "groups")
    framing = Framing.of_all(prompt.framing for prompt in prompts)
    return Plan(stages, {"texts": digest(table.to_dict("list"))}, {"folds": len(folds)}, notes, framing)


def _listed(table: pd.DataFrame, model: Model, _: Sequence[Any]) -> Output:
    return Output({"texts": table})
