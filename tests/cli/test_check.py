"""`interp check` passes on a sound engine, and fails on one that is wrong only beyond the check at load."""

import json

from interp.cli.main import main
from interp.errors import InterpError, NoResultError
from interp.model.mixers import attention


def report(folder, capsys):
    status = main(["check", "--model", folder, "--device", "cpu", "--json"])
    found = json.loads(capsys.readouterr().out)
    return status, found, [row["check"] for row in found["checks"] if row["status"] == "FAILED"]


def test_a_sound_engine(tiny_folder, capsys):
    status, found, failed = report(tiny_folder, capsys)
    assert (status, found["passed"], failed) == (0, True, [])
    assert {"torch", "transformers", "device"} <= set(found["machine"])


def test_a_wrong_kernel_is_found(tiny_folder, capsys, monkeypatch):
    right = attention._after_prefix

    def wrong_after_a_prefix(q, k, v, form):  # the check at load does not get so far
        return right(q, k, v, form) if k.shape[1] == q.shape[1] else q

    monkeypatch.setattr(attention, "_after_prefix", wrong_after_a_prefix)
    monkeypatch.setattr("interp.workbench.check._ran", lambda *_, **__: "skipped")
    status, _, failed = report(tiny_folder, capsys)
    assert status == 2
    assert "against transformers: batched decoding after a shared prefix" in failed


def test_only_a_model_that_has_no_answer_is_declined(tiny_folder, capsys, monkeypatch):
    def not_finite(kind, *_, **__):
        raise NoResultError("It never answers.") if kind == "heads" else InterpError("It is not finite.")

    monkeypatch.setattr("interp.workbench.check._run", not_finite)
    status, found, failed = report(tiny_folder, capsys)
    assert status == 2
    assert "oracle" in failed
    assert [row["check"] for row in found["checks"] if row["status"] == "declined"] == ["heads"]
