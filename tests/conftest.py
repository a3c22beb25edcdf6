import os
from pathlib import Path

import pytest

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NO_BROWSER = "There is no browser."


def pytest_terminal_summary(terminalreporter):
    skipped = [str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", ())]
    if reasons := [reason for reason in skipped if NO_BROWSER in reason]:
        title = f"THE APP WAS NOT TESTED: {len(reasons)} browser tests were skipped"
        terminalreporter.section(title, sep="!", red=True, bold=True)
        terminalreporter.line(reasons[0].partition(NO_BROWSER)[2].strip())


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tiny models gain nothing from threads, which only fight other processes for the cores."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the hashes of test models out of the user's cache. Downloads still go to the usual place."""
    from huggingface_hub.constants import HF_HOME

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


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
