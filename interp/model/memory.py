"""Free memory, and the choice of a device and dtypes under which a model fits."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from transformers import AutoModelForCausalLM

from interp.errors import InterpError, advice, did_you_mean
from interp.model.spec import ModelInfo, ModelSpec, Placement

T = TypeVar("T")
GIB = 2**30
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SHORT = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_HEADROOM = 1.1


def dtype_name(dtype: Any) -> str:
    """`float32`, `bfloat16`, `float16` or `auto`, from a torch dtype or a name."""
    name = str(dtype).removeprefix("torch.")
    name = _SHORT.get(name, name)
    if name != "auto" and name not in DTYPES:
        raise InterpError(f"The dtype {name!r} is not supported. {did_you_mean(name, ['auto', *DTYPES])}")
    return name


def choose_device(name: str) -> torch.device:
    """The device called `name`; for `auto`, an accelerator if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InterpError(f"{name!r} is not a device. Use auto, cpu, cuda, cuda:1 or mps.") from None
    present = accelerator and device.type == accelerator.type
    if device.type != "cpu" and not (present and (device.index or 0) < torch.accelerator.device_count()):
        raise InterpError(f"This machine or this build of torch has no device {name!r}. Use cpu or auto.")
    return device


def free_bytes(device: torch.device) -> int:
    """Memory that new tensors on `device` can use."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    try:  # a container's or a Slurm job's limit is invisible to psutil
        group = Path("/proc/self/cgroup").read_text().rsplit("::/", 1)[1].strip()
        folder = Path("/sys/fs/cgroup", group)
        limits = [p / "memory.max" for p in (folder, *folder.parents) if (p / "memory.max").exists()]
        limit = min(int(text) for p in limits if (text := p.read_text().strip()) != "max")
    except (OSError, IndexError, ValueError):
        return free
    return min(free, limit - psutil.Process().memory_info().rss)


def count_parameters(config: Any) -> int:
    """The number of weights, from a skeleton that allocates none."""
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config).num_parameters()


def compute_dtype_for(device: torch.device, storage: str, asked: str) -> str:
    """The dtype of the arithmetic: always float32 on a CPU."""
    if asked == "auto":
        return "float32" if device.type == "cpu" else storage
    if asked != "float32" and (device.type == "cpu" or asked != storage):
        raise InterpError(
            f"Cannot compute in {asked} on {device.type} with {storage} weights. Use compute_dtype='float32'."
        )
    return asked


def choose_placement(spec: ModelSpec, config: Any, parameters: int) -> Placement:
    """Resolve `auto`. A CPU gets float32 weights if they fit with room to work, else the checkpoint's."""
    device, storage = choose_device(spec.device), dtype_name(spec.dtype)
    if storage == "auto":
        storage = dtype_name(getattr(config, "dtype", None) or "float32")
        if device.type == "cpu" and 4 * parameters * 1.5 < free_bytes(device):
            storage = "float32"
    compute = compute_dtype_for(device, storage, dtype_name(spec.compute_dtype))
    return Placement(device=str(device), dtype=storage, compute_dtype=compute)


def weight_bytes(parameters: int, placement: Placement) -> int:
    return parameters * DTYPES[placement.dtype].itemsize


def check_fit(spec: ModelSpec, parameters: int, placement: Placement) -> None:
    """Refuse a model whose weights would not fit, before they are downloaded or read."""
    needed, device = weight_bytes(parameters, placement) * _HEADROOM, torch.device(placement.device)
    free = free_bytes(device)
    if isinstance(spec.device_map, dict) and "disk" in spec.device_map.values():
        return
    if spec.device_map is not None:
        gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        free = sum(map(free_bytes, [torch.device("cpu"), *gpus]))
    if needed > free:
        fixes = ["dtype bfloat16"] if placement.dtype == "float32" else []
        fixes += ["device_map auto to spread it"] if device.type == "cuda" and not spec.device_map else []
        raise InterpError(
            f"{spec.source} needs about {needed / GIB:.1f} GiB in {placement.dtype}, and {device} has "
            f"{free / GIB:.1f} GiB free. "
            + advice(
                f"Use {', '.join([*fixes, 'a smaller model'])} or a larger machine.",
                in_app="Choose a smaller model, or use a larger machine.",
            )
        )


def bytes_per_token(info: ModelInfo, placement: Placement) -> int:
    """One token's keys and values, and its share of the widest activations of a pass."""
    cache = 2 * info.n_layers * info.n_kv_heads * info.d_head
    return (cache + 3 * info.d_mlp + 8 * info.d_model) * DTYPES[placement.compute_dtype].itemsize


def backward_bytes_per_token(info: ModelInfo, placement: Placement) -> int:
    """About what a pass holds of one token until its backward pass."""
    block = 4 * info.d_model + 4 * info.n_heads * info.d_head + 2 * info.d_mlp
    return info.n_layers * block * DTYPES[placement.compute_dtype].itemsize


def batches(items: Sequence[T], length: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Consecutive items whose cache, padded to the longest, holds at most `budget` tokens."""
    batch: list[T] = []
    longest = 0
    for item in items:
        if batch and (len(batch) + 1) * max(longest, length(item)) > budget:
            yield batch
            batch, longest = [], 0
        batch.append(item)
        longest = max(longest, length(item))
    if batch:
        yield batch
