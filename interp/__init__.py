"""interp, a mechanistic interpretability workbench. The names in `__all__` are public; all else is internal.

They are imported on first use, so that `interp --help` and opening a saved run never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.activations.capture import capture
    from interp.activations.patching import patch_prompts
    from interp.activations.probe import probe_layers
    from interp.activations.steering import compare_steering
    from interp.errors import InterpError
    from interp.forgetting.measure import measure_forgetting
    from interp.heads.ablate.sweep import sweep_ablation
    from interp.heads.ablate.without import compare_ablation
    from interp.heads.attribute.compute import attribute
    from interp.heads.find.compute import find_heads
    from interp.heads.find.imported import import_heads
    from interp.massive.depth.compute import track_massive
    from interp.massive.lifecycle.callback import LifecycleCallback
    from interp.massive.lifecycle.checkpoints import track_lifecycle
    from interp.massive.lifecycle.experiment import sweep_decay
    from interp.model import ablation, hook, load, patch, steer
    from interp.oracle.ask.compute import ask_oracle
    from interp.oracle.bench.compute import bench_oracle
    from interp.oracle.calibrate.compute import calibrate
    from interp.oracle.train.compute import train_oracle
    from interp.workbench.card.compute import inspect_heads
    from interp.workbench.compare.compute import compare
    from interp.workbench.instruments import open_run
    from interp.workbench.recipes.running import run_recipe

_HOMES = {
    "heads.ablate.without": ["compare_ablation"],
    "workbench.card.compute": ["inspect_heads"],
    "oracle.calibrate.compute": ["calibrate"],
    "oracle.bench.compute": ["bench_oracle"],
    "oracle.ask.compute": ["ask_oracle"],
    "oracle.train.compute": ["train_oracle"],
    "forgetting.measure": ["measure_forgetting"],
    "massive.lifecycle.callback": ["LifecycleCallback"],
    "massive.lifecycle.experiment": ["sweep_decay"],
    "massive.lifecycle.checkpoints": ["track_lifecycle"],
    "massive.depth.compute": ["track_massive"],
    "activations.probe": ["probe_layers"],
    "activations.steering": ["compare_steering"],
    "activations.patching": ["patch_prompts"],
    "activations.capture": ["capture"],
    "workbench.recipes.running": ["run_recipe"],
    "workbench.compare.compute": ["compare"],
    "heads.find.imported": ["import_heads"],
    "errors": ["InterpError"],
    "heads.attribute.compute": ["attribute"],
    "heads.find.compute": ["find_heads"],
    "heads.ablate.sweep": ["sweep_ablation"],
    "model": ["ablation", "hook", "load", "patch", "steer"],
    "workbench.instruments": ["open_run"],
}
__all__ = [
    "InterpError",
    "LifecycleCallback",
    "ablation",
    "ask_oracle",
    "attribute",
    "bench_oracle",
    "calibrate",
    "capture",
    "compare",
    "compare_ablation",
    "compare_steering",
    "find_heads",
    "hook",
    "import_heads",
    "inspect_heads",
    "load",
    "measure_forgetting",
    "open_run",
    "patch",
    "patch_prompts",
    "probe_layers",
    "run_recipe",
    "steer",
    "sweep_ablation",
    "sweep_decay",
    "track_lifecycle",
    "track_massive",
    "train_oracle",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"interp.{module}"), name)
    raise AttributeError(f"module 'interp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
