"""The app in a process of its own, as `interp app` starts it."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.apps.tab import PATIENCE


class Server:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.runs, self.log = folder / "runs", folder / "server.log"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        flags = ["--port", self.port, "--model", self.model, "--runs", self.runs, "--device", "cpu"]
        with self.log.open("a") as output:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("interp"), "app", "--no-browser", *map(str, flags)],
                cwd=self.folder,
                env=os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + PATIENCE
        while not self._listens():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()
