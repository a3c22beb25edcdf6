"""Ablation sweeps: answer held-out trials with chosen heads, and with control heads, switched off."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.own_metric import as_number, code_digest, require_function, unchecked
from interp.analysis.study import Plan
from interp.analysis.trials.trial import Trial
from interp.errors import InterpError
from interp.heads.ablate.conditions import (
    Condition,
    conditions,
    described,
    of_attention,
    ranking_notes,
    read_rankings,
)
from interp.heads.ablate.streaming import cache_share, keeping_conditions, streaming_edit, window_notes
from interp.heads.means import ablation_with, means_stage, stored_means
from interp.heads.settings import AblationSettings
from interp.heads.trials.answering import answer, batch_of, in_batches
from interp.heads.trials.scoring import best, correct, rouge_l
from interp.heads.trials.tasks import Task, load_task
from interp.heads.trials.trial import Encoded, describe, encode, framing_of, groups_sharing_prefixes
from interp.inputs import digest, iter_texts
from interp.model import Batch, Edit, Model, score
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.progress import pulse
from interp.wording import counted

_UNIT_TOKENS = 2**17
"""A unit's conditions share the intact pass, so a unit takes many of them, up to about this much work."""


def _own_metric(settings: AblationSettings, output: str, trial: Trial) -> dict[str, float]:
    if settings.metric is None:
        return {}
    return {"metric": as_number(settings.metric(output, trial), "metric(output, trial)")}


def _evaluate(
    model: Model, batch: Batch, trials: Sequence[Encoded], settings: AblationSettings
) -> list[dict[str, Any]]:
    """Each trial's answer, and both candidates' teacher-forced log-probabilities after the prompt and any thoughts."""
    reading = batch.run()
    prompt_ends = [batch.mark(row) for row in range(len(trials))]
    answers = answer(model.tokenizer, batch, reading, trials, settings.think_tokens)
    for mark, given in zip(prompt_ends, answers, strict=True):
        batch.restore(mark)
        batch.append(mark.row, given.tokens[: given.steps.start])
    if any(given.steps.start for given in answers):  # rows that thought are read at the end of the thought
        thought, resid = batch.run(), reading.resid.clone()
        for row, place in thought.rows.items():
            resid[reading.rows[row]] = thought.resid[place]
        reading = replace(reading, resid=resid)
    gold = score(batch, reading, {row: encoded.gold for row, encoded in enumerate(trials)})
    rival = score(batch, reading, {row: encoded.rival for row, encoded in enumerate(trials) if encoded.rival})
    return [
        describe(encoded.trial)
        | {
            "output": given.text,
            "rouge_l": best(rouge_l, encoded.trial, given.text),
            "accuracy": float(correct(encoded.trial, given.text)),
            "gold_logprob": gold[row],
            "gold_margin": gold[row] - rival.get(row, np.nan),
            "ending": given.ending,
        }
        | _own_metric(settings, given.text, encoded.trial)
        for row, (encoded, given) in enumerate(zip(trials, answers, strict=True))
    ]


def _edits(
    condition: Condition, means: Mapping[str, np.ndarray], settings: AblationSettings
) -> tuple[Edit, ...]:
    if not condition.heads:
        return ()
    if condition.mode == "streaming":
        return (streaming_edit(condition.heads, settings),)
    return (ablation_with(means, condition.heads, condition.mode),)


def _sweep(
    settings: AblationSettings,
    task: str,
    chosen: Mapping[int, Condition],
    means: Mapping[str, np.ndarray],
    model: Model,
    trials: Sequence[Trial],
) -> Output:
    """Each condition starts from the intact pass, at the first block that it ablates."""
    alike: dict[tuple[Edit, ...], list[int]] = {}
    for number, condition in chosen.items():  # detectors often agree on their top heads
        alike.setdefault(_edits(condition, means, settings), []).append(number)
    starts = {edits[0].first_block if edits else model.info.n_layers for edits in alike}
    encoded = [encode(model, trial, settings.chat) for trial in trials]
    rows: list[dict[str, Any]] = []
    # Half the budget: the intact batch's cache stays while each fork has its own.
    for part in in_batches(encoded, settings.think_tokens, model.token_budget() // 2):
        intact = batch_of(model, part, settings.think_tokens)
        if max(starts):
            intact.run(save=starts, last_block=max(starts) - 1)
        for edits, numbers in alike.items():
            pulse(len(rows) / (len(trials) * len(chosen)))
            scored = _evaluate(model, intact.fork([(row, edits) for row in range(len(part))]), part, settings)
            if settings.keep is not None:
                for row, trial in zip(scored, part, strict=True):
                    row["cache"] = cache_share(chosen[numbers[0]].heads, len(trial.ids), settings, model.info)
            rows += [{"task": task, "condition": number} | row for number in numbers for row in scored]
    return Output({"trials": pd.DataFrame(rows)})


def _references(
    model: Model, tasks: Sequence[Task], settings: AblationSettings
) -> dict[str, list[str] | None]:
    """The texts for the means, by the suffix of their arrays' names. None is the bundled calibration set."""
    if settings.means_from == "reference":
        if settings.reference is not None:
            return {"": list(iter_texts(settings.reference))}
        return {"": tasks[0].calibration or None}
    if settings.reference is not None:
        raise InterpError("means_from=trials would ignore reference. Set means_from=reference, or drop it.")
    found: dict[str, list[str] | None] = {}
    for number, task in enumerate(tasks):  # the LOCOS paper's sample, with its seed
        shuffled = (task.trials[i].prompt for i in np.random.default_rng(42).permutation(len(task.trials)))
        short = list(islice((text for text in shuffled if len(model.tokenizer.encode(text)) <= 5000), 50))
        if not short:
            raise InterpError(
                f"{task.name} has no prompt of 5,000 tokens or fewer for the means. Use means_from=reference."
            )
        found[f".{number}"] = short
    return found


def _tasks(model: Model, settings: AblationSettings) -> list[Task]:
    tasks = [load_task(settings.trials, "evaluate", settings, model.tokenizer)]
    unfiltered = settings.model_copy(update={"kinds": []})
    tasks += [load_task(source, "evaluate", unfiltered, model.tokenizer) for source in settings.tasks]
    for i, task in enumerate(tasks):
        if task.name in (other.name for other in tasks[:i]):
            task.name += f"-{i + 1}"
    return tasks


def _overlap(task: Task, needles: frozenset[str]) -> int:
    return sum(
        bool(trial.needle) and (trial.needle in needles or trial.group in needles) for trial in task.trials
    )


def _ablate_stage(
    model: Model, tasks: list[Task], listed: list[Condition], settings: AblationSettings
) -> Stage:
    # Conditions that start at nearby blocks go together, so that their intact pass can stop early.
    starts = [min((head.layer for head in c.heads), default=model.info.n_layers) for c in listed]
    order = sorted(range(len(listed)), key=lambda i: -starts[i])
    groups = [list(groups_sharing_prefixes(model, task.trials, settings.chat, rows=24)) for task in tasks]

    def units(earlier: Mapping[str, Output]) -> list[Unit]:
        found = []
        for number, task in enumerate(tasks):
            means = stored_means(earlier, f".{number}" if settings.means_from == "trials" else "")
            for trials, sizes in groups[number]:
                per_unit = max(8, _UNIT_TOKENS // sum(sizes))
                for first in range(0, len(order), per_unit):
                    chosen = {i: listed[i] for i in order[first : first + per_unit]}
                    work = partial(_sweep, settings.without_sources(), task.name, chosen, means)
                    found.append(Unit(work, trials, sum(sizes) * len(chosen), max(sizes)))
        return found

    return Stage("ablate", units, estimate=units({}))


def plan(model: Model, settings: AblationSettings) -> Plan:
    require_function(settings.metric, "metric(output, trial)")
    rankings = read_rankings(settings.heads, settings.detectors, model.info)
    if streams := "streaming" in settings.mode:
        rankings = of_attention(rankings, model.info)
    listed = (conditions if settings.keep is None else keeping_conditions)(rankings, settings, model.info)
    tasks = _tasks(model, settings)
    references = _references(model, tasks, settings)
    notes = list(dict.fromkeys(note for task in tasks for note in task.notes))
    notes += ranking_notes(rankings, settings)
    notes += model.info.absent_note("a sweep that streams, and of its share of the cache") * streams
    if settings.system is not None:  # no error, since a recipe's top gives it to every step
        notes.append("The setting 'system' is not used: it goes with a table of prompts, not with trials.")
    task_facts = {}
    for task in tasks:
        overlap = _overlap(task, rankings.needles)
        task_facts[task.name] = {"parametric": task.parametric, "overlap": overlap}
        if overlap:
            where = f" in {task.name}" if len(tasks) > 1 else ""
            notes.append(
                f"The heads were found on the needles of {overlap} of {counted(len(task.trials), 'trial')}"
                f"{where}, so this is not a held-out test."
            )

    stages = [_ablate_stage(model, tasks, listed, settings)]
    notes += window_notes(max(unit.longest for unit in stages[0].expected), settings)
    if any(mode.endswith("mean") for mode in settings.mode):
        stages.insert(0, means_stage(references))
    inputs = {
        "heads": digest([described(listed), [task["overlap"] for task in task_facts.values()]]),
        "reference": digest(references),
        "metric": code_digest(settings.metric),
        **dict.fromkeys(("trials", "haystack", "tasks"), digest([task.digest for task in tasks])),
    }
    facts = {"conditions": described(listed), "tasks": task_facts}
    framing = framing_of(model, [trial for task in tasks for trial in task.trials], settings.chat)
    return Plan(stages, inputs, facts, notes, framing, unchecked(settings.metric, settings.metric_key))
