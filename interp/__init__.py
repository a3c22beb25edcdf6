"""interp, a mechanistic interpretability workbench. The names in `__all__` are public; all else is internal.

They are imported on first use, so that `interp --help` and opening a saved run never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.errors import InterpError
    from interp.heads.attribute import attribute
    from interp.heads.find import find_heads
    from interp.heads.imported import import_heads
    from interp.heads.sweep import sweep_ablation
    from interp.model.edits import ablation, hook, patch, steer
    from interp.model.loading import load
    from interp.workbench.compare import compare
    from interp.workbench.instruments import open_run
    from interp.workbench.recipe_runs import run_recipe

_HOMES = {
    "workbench.recipe_runs": ["run_recipe"],
    "workbench.compare": ["compare"],
    "heads.imported": ["import_heads"],
    "errors": ["InterpError"],
    "heads.attribute": ["attribute"],
    "heads.find": ["find_heads"],
    "heads.sweep": ["sweep_ablation"],
    "model.edits": ["ablation", "hook", "patch", "steer"],
    "model.loading": ["load"],
    "workbench.instruments": ["open_run"],
}
__all__ = [
    "InterpError",
    "ablation",
    "attribute",
    "compare",
    "find_heads",
    "hook",
    "import_heads",
    "load",
    "open_run",
    "patch",
    "run_recipe",
    "steer",
    "sweep_ablation",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"interp.{module}"), name)
    raise AttributeError(f"module 'interp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
