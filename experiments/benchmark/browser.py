"""The browser that the benchmark and the tests drive."""

import shutil
import subprocess
import sys
from typing import Any

from interp.errors import InterpError

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_FETCH_SECONDS = 300


class NoBrowserError(InterpError):
    """None is installed, and none could be fetched."""


def launch(playwright: Any) -> Any:
    """An installed Chromium or Chrome, else Playwright's own, which is fetched if need be."""
    from playwright.sync_api import Error

    on_path = [{"executable_path": path} for path in map(shutil.which, _PROGRAMS) if path]
    problems = []

    def first_that_starts(choices: list[dict[str, str]]) -> Any:
        for choice in choices:
            try:
                return playwright.chromium.launch(args=["--disable-gpu"], **choice)
            except Error as error:
                problems.append(error.message.splitlines()[0])
        return None

    # The channel finds Chrome where macOS and Windows keep it. No choice at all is Playwright's own.
    if browser := first_that_starts([*on_path, {"channel": "chrome"}, {}]):
        return browser
    fetch = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
    try:
        subprocess.run(fetch, check=True, capture_output=True, timeout=_FETCH_SECONDS)
    except subprocess.SubprocessError:
        problems.append("`playwright install chromium` failed")
    else:
        if browser := first_that_starts([{}]):
            return browser
    raise NoBrowserError(
        f"No Chromium or Chrome starts here, and Playwright's could not be had ({problems[-1]}). Install one, for "
        "example with `apt-get install chromium`."
    )
