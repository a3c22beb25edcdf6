"""A tiny model's folder with trials and a recipe, and a way to compare results."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd

from tests import tiny

RECIPE = """
model = "model"
trials = "trials.jsonl"
chat = false
max_new_tokens = 6

[[steps]]
instrument = "heads"
examples = 1

[[steps]]
instrument = "ablate"
heads = "@heads"
mode = "query-zero"
k = [2]
"""


@cache
def _trials():
    return "\n".join(map(json.dumps, tiny.answerable_trials(tiny.model(), 4)))


def prepare(folder):
    tiny.save(folder / "model")
    (folder / "trials.jsonl").write_text(_trials())
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def assert_same(a, b):
    assert set(a.tables) == set(b.tables)
    assert set(a.arrays) == set(b.arrays)
    for name in a.tables:
        timed = [column for column in a.tables[name] if re.search("seconds|^passes", str(column))]
        ours, theirs = (result.tables[name].drop(columns=timed) for result in (a, b))
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, atol=1e-5)
    for name in a.arrays:
        np.testing.assert_allclose(a.arrays[name], b.arrays[name], atol=1e-5)
