import pytest

import interp
from tests import tiny

TRIAL = {"prompt": "Mia has it. Who has it?", "needle": "Mia has it.", "answer": "Mia"}


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"needle": "Bob"}, {}, "not in its prompt"),
        ({"needle": "has it"}, {}, "more than once.*needle_start"),
        ({"needle_start": 3}, {}, "not at character 3"),
        ({"prompt": "Mia has it." + " the" * 1100}, {}, "trial 1 .*beyond"),
        ({"answer": "Quetzalcoatl"}, {"max_new_tokens": 2}, "Of 1 trial, none passed"),
        ({"split": "evalute"}, {}, "evaluate"),
        ({"split": "test"}, {}, "no trial in the split"),
        ({}, {"lenghts": 100}, "lengths"),
        ({}, {"kinds": "literal"}, "No trial is of the kind"),
        ({}, {"thinking": True}, "no thinking mode"),
    ],
)
def test_find_heads(model, changes, options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.find_heads(model, trials=[TRIAL | changes], **options)


@pytest.mark.parametrize(
    ("heads", "options", "message"),
    [
        ("3.0", {}, "out of range"),
        ("0.4", {}, "out of range"),
        ("0.1,1.1", {"k": 3}, "only 2 heads"),
        ([], {}, "no heads"),
        (1.1, {}, "as text"),
        ("runs/nowhere", {}, "is no run"),
        ("0.1", {"mode": "query-maen"}, "query-mean"),
        ("0.1", {"selections": "bottom"}, "no bottom"),
        ("0.1", {"detectors": "wu"}, "no detectors"),
        ("0.1", {"metric": "len"}, "function"),
        ("0.1", {"reference": [" ", ""]}, "no text"),
        ("0.1", {"reference": ["A text."], "means_from": "trials"}, "ignore reference"),
        ("0.1", {"metric": lambda *_: "good", "mode": "query-zero", "max_new_tokens": 1}, "a number"),
    ],
)
def test_sweep_ablation(model, heads, options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.sweep_ablation(model, heads, trials=[TRIAL], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": " the" * 1100}, "beyond"),
        ({"versus": " a"}, "needs a target"),
        ({"target": " a", "versus": " a"}, "same tokens"),
        ({"traget": " a"}, "target"),
    ],
)
def test_attribute(model, options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.attribute(model, **{"prompt": "Who"} | options)


def test_results(model):
    heads = interp.find_heads(model, trials=tiny.answerable_trials(model, 2), chat=False, max_new_tokens=6)
    for result in (heads, interp.attribute(model, "Who")):
        for head, message in (("9.9", "out of range"), ("", "not a head"), ("0.1,0.2", "not a head")):
            with pytest.raises(interp.InterpError, match=message):
                result.reading(head)
        for k in (-1, 0, 13):
            with pytest.raises(interp.InterpError, match="1 to 12"):
                result.top(k)
    with pytest.raises(interp.InterpError, match="locos"):
        heads.top(detector="locus")
    with pytest.raises(interp.InterpError, match="found in"):
        interp.sweep_ablation(tiny.model("llama"), heads, trials=[TRIAL])
