"""The table of instruments, which the shell, recipes, the app and `open_run` all read.

Entries name their parts as text, so that listing them imports nothing.
"""

import os
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from interp.errors import InterpError, did_you_mean

if TYPE_CHECKING:
    from interp.analysis.study import Plan
    from interp.model import Model
    from interp.runs.result import Result
    from interp.runs.settings import Settings


@dataclass(frozen=True)
class Instrument:
    kind: str
    """The command, the recipe's `instrument` and the run's `kind`."""
    function: str
    """Its name in `interp`."""
    summary: str
    settings_path: str
    plan_path: str
    result_path: str
    needs_model: bool = True
    positional: str = ""
    """The setting that the command takes without a flag."""
    default_out: str | None = None
    """Where the command stores a run that would be useless unsaved."""

    @property
    def settings(self) -> "type[Settings]":
        return resolve_name(f"interp.{self.settings_path}")

    @property
    def result(self) -> "type[Result]":
        return resolve_name(f"interp.{self.result_path}")

    def plan(self, model: "Model | None", settings: "Settings") -> "Plan":
        return resolve_name(f"interp.{self.plan_path}")(model, settings)

    def run(self, model: "Model | None", settings: "Settings", **how: Any) -> "Result":
        from interp.analysis.study import run_study

        return run_study(model, self.plan, settings, self.result, **how)


INSTRUMENTS = {
    instrument.kind: instrument
    for instrument in (
        Instrument(
            "attribute",
            "attribute",
            "Split a token's logit over heads, source positions and MLPs",
            "heads.settings:AttributeSettings",
            "heads.attribute.compute:plan",
            "heads.attribute.result:Attribution",
        ),
        Instrument(
            "heads",
            "find_heads",
            "Find retrieval heads with LOCOS and other detectors",
            "heads.settings:HeadsSettings",
            "heads.find.compute:plan",
            "heads.find.result:RetrievalHeads",
        ),
        Instrument(
            "ablate",
            "sweep_ablation",
            "Ablate top, bottom and random heads, and score the answers",
            "heads.settings:AblationSettings",
            "heads.ablate.sweep:plan",
            "heads.ablate.sweep_result:AblationSweep",
        ),
        Instrument(
            "heads-import",
            "import_heads",
            "Read a heads JSON of the LOCOS or Retrieval Head project",
            "heads.settings:ImportSettings",
            "heads.find.imported:plan",
            "heads.find.imported:ImportedHeads",
            needs_model=False,
            positional="file",
        ),
        Instrument(
            "capture",
            "capture",
            "Capture any sites, with attention patterns and the logit lens",
            "activations.settings:CaptureSettings",
            "activations.capture:plan",
            "activations.capture_result:Activations",
        ),
        Instrument(
            "patch",
            "patch_prompts",
            "Patch activations from one prompt into another",
            "activations.settings:PatchSettings",
            "activations.patching:plan",
            "activations.results:Patching",
        ),
        Instrument(
            "steer",
            "compare_steering",
            "Generate with a steering vector, beside a random one",
            "activations.settings:SteerSettings",
            "activations.steering:plan",
            "activations.results:Steering",
        ),
        Instrument(
            "probe",
            "probe_layers",
            "Fit linear probes by block on labelled texts",
            "activations.settings:ProbeSettings",
            "activations.probe:plan",
            "activations.results:Probes",
        ),
        Instrument(
            "massive",
            "track_massive",
            "Find massive activations, what writes them and what they do",
            "massive.settings:MassiveSettings",
            "massive.depth.compute:plan",
            "massive.depth.result:MassiveActivations",
        ),
        Instrument(
            "lifecycle",
            "track_lifecycle",
            "Follow massive activations across checkpoints",
            "massive.settings:LifecycleSettings",
            "massive.lifecycle.checkpoints:plan",
            "massive.lifecycle.result:Lifecycle",
            needs_model=False,
        ),
        Instrument(
            "lifecycle-train",
            "sweep_decay",
            "Train small models under several weight decays, and fit the peak",
            "massive.settings:TrainingSettings",
            "massive.lifecycle.experiment:plan",
            "massive.lifecycle.result:DecaySweep",
            needs_model=False,
        ),
        Instrument(
            "forget",
            "measure_forgetting",
            "Measure how fast the prompt fades from the hidden state",
            "forgetting.settings:ForgettingSettings",
            "forgetting.measure:plan",
            "forgetting.result:Forgetting",
        ),
        Instrument(
            "oracle-train",
            "train_oracle",
            "Train a LoRA oracle, or taboo targets",
            "oracle.settings:TrainSettings",
            "oracle.train.compute:plan",
            "oracle.train.result:TrainedAdapters",
            default_out="runs/oracle",
        ),
        Instrument(
            "oracle-ask",
            "ask_oracle",
            "Ask an oracle about activations, with its confidence",
            "oracle.settings:AskSettings",
            "oracle.ask.compute:plan",
            "oracle.ask.result:OracleAnswer",
        ),
        Instrument(
            "oracle-bench",
            "bench_oracle",
            "Measure an oracle's accuracy and calibration on secret words",
            "oracle.settings:BenchSettings",
            "oracle.bench.compute:plan",
            "oracle.bench.result:OracleBenchmark",
        ),
        Instrument(
            "calibrate",
            "calibrate",
            "Score confidences, and fit calibrators",
            "oracle.settings:CalibrateSettings",
            "oracle.calibrate.compute:plan",
            "oracle.calibrate.result:Calibration",
            needs_model=False,
            positional="file",
        ),
        Instrument(
            "card",
            "inspect_heads",
            "Gather what one prompt shows of every head",
            "workbench.card.result:CardSettings",
            "workbench.card.compute:plan",
            "workbench.card.result:HeadCards",
        ),
        Instrument(
            "without",
            "compare_ablation",
            "Generate with and without some heads",
            "heads.settings:WithoutSettings",
            "heads.ablate.without:plan",
            "heads.ablate.without_result:WithAndWithout",
        ),
        Instrument(
            "compare",
            "compare",
            "Compare detectors, probe sets or runs",
            "workbench.compare.compute:CompareSettings",
            "workbench.compare.compute:plan",
            "workbench.compare.compute:Comparison",
            needs_model=False,
            positional="runs",
        ),
    )
}


def instrument(kind: str) -> Instrument:
    if kind not in INSTRUMENTS:
        raise InterpError(f"There is no instrument {kind!r}. {did_you_mean(kind, INSTRUMENTS)}")
    return INSTRUMENTS[kind]


def open_run(path: str | os.PathLike[str]) -> "Result":
    """The result stored in a run's folder, the finished part of an unfinished run, or a heads JSON."""
    from interp.runs.folder import RunFolder

    folder = RunFolder(path)
    if folder.path.is_file():
        if folder.path.name != "run.json":
            return resolve_name("interp.heads.find.imported:import_heads")(folder.path)
        folder = RunFolder(folder.path.parent)
    kind = folder.record().kind
    if kind not in INSTRUMENTS:
        raise InterpError(f"The run in {folder.path} is of the unknown kind {kind!r}. Upgrade interp.")
    return INSTRUMENTS[kind].result.open(folder)
