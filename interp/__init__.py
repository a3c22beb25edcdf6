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
    from interp.heads.attribute import attribute
    from interp.heads.find import find_heads
    from interp.heads.imported import import_heads
    from interp.heads.sweep import sweep_ablation
    from interp.heads.without import compare_ablation
    from interp.massive.callback import LifecycleCallback
    from interp.massive.checkpoints import track_lifecycle
    from interp.massive.experiment import sweep_decay
    from interp.massive.track import track_massive
    from interp.model import ablation, hook, load, patch, steer
    from interp.oracle.ask import ask_oracle
    from interp.oracle.bench import bench_oracle
    from interp.oracle.calibration import calibrate
    from interp.oracle.train import train_oracle
    from interp.workbench.card import inspect_heads
    from interp.workbench.compare import compare
    from interp.workbench.instruments import open_run
    from interp.workbench.recipe_runs import run_recipe

_HOMES = {
    "heads.without": ["compare_ablation"],
    "workbench.card": ["inspect_heads"],
    "oracle.calibration": ["calibrate"],
    "oracle.bench": ["bench_oracle"],
    "oracle.ask": ["ask_oracle"],
    "oracle.train": ["train_oracle"],
    "forgetting.measure": ["measure_forgetting"],
    "massive.callback": ["LifecycleCallback"],
    "massive.experiment": ["sweep_decay"],
    "massive.checkpoints": ["track_lifecycle"],
    "massive.track": ["track_massive"],
    "activations.probe": ["probe_layers"],
    "activations.steering": ["compare_steering"],
    "activations.patching": ["patch_prompts"],
    "activations.capture": ["capture"],
    "workbench.recipe_runs": ["run_recipe"],
    "workbench.compare": ["compare"],
    "heads.imported": ["import_heads"],
    "errors": ["InterpError"],
    "heads.attribute": ["attribute"],
    "heads.find": ["find_heads"],
    "heads.sweep": ["sweep_ablation"],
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
