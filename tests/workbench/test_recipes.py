from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM

import interp
from interp.heads import find
from interp.workbench.recipes import _bundled, read_recipe
from tests import tiny
from tests.runs import study


@pytest.fixture
def write(tmp_path):
    study.prepare(tmp_path)

    def write(text=study.RECIPE):
        (tmp_path / "recipe.toml").write_text(text)
        return tmp_path / "recipe.toml"

    return write


@pytest.mark.parametrize("name", _bundled())
def test_bundled_recipes_parse(name):
    assert read_recipe(_bundled()[name], Path("out"), {})


def test_a_grid_shares_steps_and_keeps_each_model_together(write, tmp_path):
    tiny.save(tmp_path / "other", seed=1)
    recipe = write(study.RECIPE + '[grid]\nablate.seed = [0, 1]\nmodel = ["model", "other"]')
    names = [step.name for step in read_recipe(recipe, tmp_path, {})]
    assert names == [
        name.format(model)
        for model in ("model", "other")
        for name in ("heads/model={}", "ablate/seed=0,model={}", "ablate/seed=1,model={}")
    ]
    run = interp.run_recipe(recipe, out=tmp_path / "out", settings={"model": str(tmp_path / "model")})
    assert list(run) == ["heads", "ablate/seed=0", "ablate/seed=1"]
    top = run["ablate/seed=1"].tables["conditions"].query("selection == 'top'").heads.item()
    assert top == str(run["heads"].top(2))
    assert [step.name for step in read_recipe(recipe, tmp_path, {"seed": 3, "model": "m"})] == [
        "heads",
        "ablate",
    ]


def test_an_overriding_file_is_found_in_the_working_folder(write):
    (step, _) = read_recipe(write(), Path("out"), {"heads.trials": "trials.jsonl"})
    assert step.settings.trials == "trials.jsonl"


def test_a_dry_run_reads_no_weights_and_writes_nothing(write, tmp_path, monkeypatch):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    table = interp.run_recipe(write(), out=tmp_path / "out", dry_run=True).table
    assert (table[["units", "tokens"]] > 0).all(axis=None)
    assert "memory_gib" in table
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model =", "modell =", "'model'"),
        ("examples", "exampels", "'examples'"),
        ("[[steps]]", "[[step]]", "'steps'"),
        ('instrument = "heads"', 'instrumnet = "heads"', "'instrument'"),
        ('"ablate"', '"ablat"', "'ablate'"),
        ("@heads", "@haeds", "'heads'"),
        ("k = [2]", "[grid]\nablate.sed = [1]", "'ablate.seed'"),
        ("k = [2]", "[gird]\nseed = [1]", "'grid'"),
        ("k = [2]", "[grid]\nseed = 1", "must be a list"),
        ("k = [2]", "k = [99]", "only 12 heads"),
        ("k = [2]", 'detectors = "wuu"', "'wu'"),
        ("k = [2]", 'ablate = "9.9"', "9.9"),
        ("k = [2]", f'ablate = "{"0.0," * 99}9.9"', "9.9"),
        ("k = [2]", "trust_remote_code = true", "remote code"),
        ("k = [2]", "k = [", "not valid TOML"),
    ],
)
def test_a_dry_run_names_mistakes(write, tmp_path, old, new, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.run_recipe(write(study.RECIPE.replace(old, new)), out=tmp_path / "out", dry_run=True)


def test_other_settings_are_refused_before_any_step_and_replaced_on_request(write, tmp_path):
    recipe, out = write(), tmp_path / "out"
    interp.run_recipe(recipe, out=out)
    assert set(interp.run_recipe(recipe, out=out, dry_run=True).table.status) == {"finished"}
    with pytest.raises(interp.InterpError, match="the setting 'k'"):
        interp.run_recipe(recipe, out=out, dry_run=True, settings={"k": 3})
    other = {"model": tiny.save(tmp_path / "other", seed=1)}
    assert len(interp.run_recipe(recipe, out=out, dry_run=True, settings=other, overwrite=True).table) == 2


def test_a_step_never_runs_on_an_unfinished_one(write, tmp_path, monkeypatch):
    recipe, detect, failing = write(), find._detect, []

    def short_of_memory(settings, model, trials):
        failing.append(trials[0].id)
        if failing[0] in [trial.id for trial in trials]:
            raise MemoryError
        return detect(settings, model, trials)

    with monkeypatch.context() as patch, pytest.raises(interp.InterpError, match="needs all of 'heads'"):
        patch.setattr(find, "_detect", short_of_memory)
        interp.run_recipe(recipe, out=tmp_path / "out")
    resumed, whole = (interp.run_recipe(recipe, out=tmp_path / name) for name in ("out", "whole"))
    for name in whole:
        study.assert_same(resumed[name], whole[name])
