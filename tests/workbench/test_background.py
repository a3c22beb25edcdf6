import threading
import time
import weakref

import pytest

import interp
from interp.runs.progress import Monitor
from interp.workbench.background import Background, Request
from interp.workbench.instruments import instrument
from interp.workbench.models import EditSettings, ModelSettings
from tests import tiny
from tests.runs import study


def request(folder, kind="attribute", edits=None, before=None, **options):
    settings = instrument(kind).settings.build(options or {"prompt": "The river"})
    return Request(kind, settings, ModelSettings(model=str(folder)), edits or EditSettings(), before)


def ended(jobs, wanted):
    job, deadline = jobs.jobs[jobs.submit(wanted)], time.monotonic() + 120
    while job.active:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return job


def result(jobs, wanted):
    job = ended(jobs, wanted)
    assert job.state == "finished", job.error
    return interp.open_run(jobs.root / wanted.name)


@pytest.fixture
def jobs(tmp_path):
    return Background(tmp_path / "runs")


def test_a_switch_frees_the_old_model_before_the_new_one_opens(jobs, tiny_folder, tmp_path, monkeypatch):
    opened, alive, plain_open = [], [], ModelSettings.open

    def watched(settings):
        alive.append([reference() for reference in opened])
        model = plain_open(settings)
        opened.extend([weakref.ref(model), weakref.ref(next(model.anatomy.network.parameters()))])
        return model

    monkeypatch.setattr(ModelSettings, "open", watched)
    other = tiny.save(tmp_path / "other", "gpt2")
    result(jobs, request(tiny_folder, edits=EditSettings(ablate="0.1")))
    assert not result(jobs, request(tiny_folder)).record.edits
    assert result(jobs, request(other)).record.model["id"] == jobs.loaded_id == other
    assert alive == [[], [None, None]]


def test_a_job_reads_the_run_of_the_one_before(jobs, tmp_path):
    model = study.prepare(tmp_path) / "model"
    trials = {"trials": str(tmp_path / "trials.jsonl"), "chat": False, "max_new_tokens": 6}
    before = request(model, "heads", **trials)
    sweep = {"heads": str(jobs.root / before.name), "k": 2, "mode": "query-zero", **trials}
    wanted = request(model, "ablate", before=before, **sweep)
    found = result(jobs, wanted)
    assert str(interp.open_run(jobs.root / before.name).top(2)) in found.tables["conditions"].heads.tolist()
    assert request(model, "ablate", **sweep).name == wanted.name


def test_a_model_saved_again_is_loaded_again(jobs, tmp_path):
    first = result(jobs, request(tiny.save(tmp_path / "model")))
    second = result(jobs, request(tiny.save(tmp_path / "model", seed=1)))
    assert second.headline == interp.attribute(tiny.model(seed=1), "The river").headline != first.headline


def test_the_queue_outlives_a_failure(jobs, tiny_folder):
    job = ended(jobs, request(tiny_folder, edits=EditSettings(ablate="9.9")))
    assert job.state == "failed" and "9.9" in job.error
    result(jobs, request(tiny_folder))


def test_cancelling_keeps_units_and_resuming_gives_the_whole(jobs, tmp_path, monkeypatch):
    for step in (1, 2, 3):
        tiny.save(tmp_path / "model" / f"checkpoint-{step}", seed=step)
    wanted = request(tmp_path, "lifecycle", model=str(tmp_path / "model"))
    reached, go_on, advance = threading.Event(), threading.Event(), Monitor.advance

    def paused(monitor):
        advance(monitor)
        reached.set()
        go_on.wait(120)

    monkeypatch.setattr(Monitor, "advance", paused)
    job = jobs.jobs[jobs.submit(wanted)]
    assert reached.wait(120)
    assert jobs.jobs[jobs.submit(wanted)] is job
    waiting = jobs.jobs[jobs.submit(request(tmp_path / "model" / "checkpoint-1"))]
    waiting.cancel()
    job.cancel()
    go_on.set()
    while job.active:
        time.sleep(0.01)
    assert job.state == waiting.state == "cancelled"
    assert len(interp.open_run(jobs.root / wanted.name).tables["steps"]) == 1
    study.assert_same(result(jobs, wanted), interp.track_lifecycle(str(tmp_path / "model")))
    assert not (jobs.root / waiting.request.name).exists()
