"""One array of numbers, from memory or from a file that can hold no code."""

from pathlib import Path
from typing import Any

from interp.errors import InterpError


def read_array(source: Any) -> Any:
    """A float32 NumPy array from a tensor, a list, a .npy file, or a .safetensors file with one tensor."""
    import numpy as np

    try:
        if isinstance(source, str) and Path(source).suffix == ".safetensors":
            from safetensors.torch import load_file

            (source,) = load_file(Path(source).expanduser()).values()
        elif isinstance(source, str):
            source = np.load(Path(source).expanduser(), allow_pickle=False)
        if hasattr(source, "detach"):
            source = source.detach().float().cpu().numpy()
        return np.array(source, dtype=np.float32)
    except Exception as error:  # NumPy's, safetensors' and the file system's
        name = source if isinstance(source, str) else f"this {type(source).__name__}"
        raise InterpError(
            f"Cannot read an array from {name}. Give a .npy file, or a .safetensors file with one tensor."
        ) from error
