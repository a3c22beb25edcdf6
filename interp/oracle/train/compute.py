"""`train_oracle`: an oracle, or taboo targets, as ordinary peft folders."""

import json
import re
from functools import partial

import numpy as np
import pandas as pd

from interp.analysis.study import Plan
from interp.errors import InterpError
from interp.inputs import digest
from interp.inputs.labels import case_notes
from interp.model import Framing, Model
from interp.oracle.protocol import check_layers
from interp.oracle.settings import TrainSettings
from interp.oracle.train.examples import QUESTION, oracle_tasks
from interp.oracle.train.taboo import taboo_tasks
from interp.oracle.train.training import Course, train
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.record import Record


def _untrained(record: Record) -> Output:
    """Adapters that name their model, and have no weights."""
    config = json.dumps({"peft_type": "LORA", "base_model_name_or_path": record.model["id"]})
    return Output({"adapters": pd.DataFrame({"word": record.settings["taboo"] or [""], "config": config})})


def plan(model: Model, settings: TrainSettings) -> Plan:
    if model.edits:
        raise InterpError(
            "An adapter is trained on the unedited model. Switch the ablation or other edits off."
        )
    layers, light = (
        sorted({int(model.info.n_layers * depth / 100) for depth in settings.depths}),
        settings.without_sources(),
    )
    for word in settings.taboo:
        if not re.fullmatch(r"\w[\w-]*", word) or word != word.lower():
            raise InterpError(
                f"The taboo word {word!r} also names a folder. Use lower-case letters, digits and dashes."
            )
    if settings.taboo:
        courses = [
            Course(word, *taboo_tasks(word, settings), layers, light)
            for word in dict.fromkeys(settings.taboo)
        ]
    else:
        check_layers(model, layers)
        courses = [Course("", *oracle_tasks(model, settings), layers, light)]
    units, framings, notes = [], [], []
    for course in courses:
        sample = course.batch(model, settings.steps)
        sizes = [len(example.prompt) + len(example.reply) for example in sample]
        rng = np.random.default_rng(0)
        framings += [
            task.make(model.tokenizer, task.training[0], layers[0], rng).framing
            for task in course.tasks.values()
        ]
        model.check_length(max(sizes), "A training example")
        units.append(
            Unit(
                partial(train, course), [course.word or "the oracle"], settings.steps * sum(sizes), max(sizes)
            )
        )
    tasks = [task for course in courses for task in course.tasks.values()]
    content = digest(
        [
            digest(item.tolist() if hasattr(item, "tolist") else item)
            for task in tasks
            for item in (*task.training, *task.held_out)
        ]
    )
    questions = [QUESTION] * bool({"among", "before", "system"} & set(courses[0].tasks))
    if "rows" in courses[0].tasks:
        questions += list(dict.fromkeys(row["question"] for row in courses[0].tasks["rows"].training))[:20]
    if labelled := courses[0].tasks.get("classification"):
        notes += case_notes((row["label"] for row in (*labelled.training, *labelled.held_out)), "labels")
    facts = {"layers": layers, "questions": questions}
    inputs = dict.fromkeys(TrainSettings.sources(), content)
    return Plan([Stage("train", units)], inputs, facts, notes, Framing.of_all(framings), stand_in=_untrained)
