"""Units on Dask workers. Only the client writes to the run's folder."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from interp.errors import InterpError
from interp.runs.job import Unit
from interp.runs.output import Output
from interp.runs.progress import pulse

_LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise InterpError('Workers need Dask. In the checkout, run: pip install ".[cluster]"') from None
    return distributed


def worker_environments(count: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """One GPU for each worker, or where there is none, an equal share of the cores."""
    if count < 1 or (gpus and count > len(gpus)):
        raise InterpError(f"Cannot start {count} workers. Ask for 1 to {len(gpus) or os.cpu_count()}.")
    threads = str(max(1, (os.cpu_count() or 1) // count))
    shared = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    return [shared | ({"CUDA_VISIBLE_DEVICES": gpus[i]} if gpus else {}) for i in range(count)]


@contextmanager
def local_client(environments: Sequence[Mapping[str, str]]) -> Iterator[Any]:
    """A cluster on loopback with a single-threaded worker for each environment."""
    distributed = _distributed()
    # Dask's memory limit would pause a worker for holding its model.
    options = _LOOPBACK | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    workers = {
        i: {"cls": distributed.Nanny, "options": options | {"env": dict(env)}}
        for i, env in enumerate(environments)
    }
    scheduler = {"cls": distributed.Scheduler, "options": _LOOPBACK | {"port": 0}}
    with (
        distributed.SpecCluster(workers, scheduler, silence_logs=logging.ERROR) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def joined_client(address: str) -> Iterator[Any]:
    distributed = _distributed()
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InterpError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, or mend the address."
        ) from error
    with client:
        yield client


def run_on_workers(
    client: Any, work: Callable[[Unit], Output], units: Mapping[int, Unit]
) -> Iterator[tuple[int, Output]]:
    """Yield outputs as they end. Dask gives a dead worker's unit to another."""
    distributed = _distributed()
    waiting = iter(units.items())
    running: dict[Any, int] = {}
    try:
        while True:
            # A short queue keeps a large study's prompts off the scheduler, and follows workers as they join.
            room = 2 * max(1, len(client.nthreads())) - len(running)
            running |= {
                client.submit(work, unit, pure=False): index for index, unit in islice(waiting, max(0, room))
            }
            if not running:
                return
            with suppress(TimeoutError):
                distributed.wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
            pulse(0)
            for future in [future for future in running if future.done()]:
                try:
                    output = future.result()
                except distributed.KilledWorker as error:
                    raise InterpError(
                        "Several workers died on the same unit, most likely for lack of memory. Finished units "
                        "are kept: give each worker more memory, then run the same command again."
                    ) from error
                yield running.pop(future), output
    finally:
        client.cancel(list(running))
