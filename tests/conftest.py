import os
from pathlib import Path

import pytest

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tiny models gain nothing from threads, which only fight other processes for the cores."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def smol():
    """The small real model. Mark tests that use it `real`."""
    import interp

    return interp.load(SMALL, device="cpu")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tests import tiny

    return tiny.save(tmp_path_factory.mktemp("tiny-qwen3"))


@pytest.fixture(scope="session")
def reference_data():
    """Third-party reference data, which is kept beside the checkout and not in it."""
    folder = Path(os.environ.get("INTERP_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent; point INTERP_REFERENCE_DATA at it")
    return folder
