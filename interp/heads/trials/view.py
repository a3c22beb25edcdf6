"""One trial of a heads run, whether it passed the gate or not."""

import pandas as pd

from interp.runs.folder import RunFolder
from interp.runs.output import Output
from interp.runs.result import finished_units
from interp.views.token_view import TokenView, Track


def with_prompts(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The trials, each with its text if the run stores that. Runs of format 1 do not."""
    return tables["trials"].merge(tables["prompts"], on="trial") if "prompts" in tables else tables["trials"]


def answered_so_far(folder: RunFolder) -> pd.DataFrame:
    """The trials of a run that has no result, as when none passed the gate."""
    tables = finished_units(folder, folder.record())[0].get("detect", Output()).tables
    return with_prompts(tables).sort_values("number") if "trials" in tables else pd.DataFrame()


def trial_view(trial: pd.Series) -> TokenView:
    """The prompt in three stretches, of which the needle is underlined."""
    text, start, stop = trial.text, trial.needle_from, trial.needle_to
    parts = [part for part in (text[:start], text[start:stop], text[stop:]) if part]
    needle = range(1, 2) if start else range(1)
    track = Track("What the model read, with the needle underlined", parts, underline=needle)
    return TokenView([track], needle.start, hovers=False)
