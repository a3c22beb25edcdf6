"""`interp app`: Streamlit on loopback, with telemetry and the file watcher off."""

import ipaddress
import json
import os
import socket
import sys
from importlib.resources import files
from pathlib import Path

from interp.cli.flags import add_flags, given
from interp.cli.main import Parser
from interp.errors import InterpError
from interp.workbench.models import ModelSettings


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise InterpError(f"Cannot listen on {host}:{port} ({error}). Choose another with --port.") from None


def streamlit_flags(host: str, port: int, browser: bool) -> list[str]:
    options = {
        "server.address": host,
        "server.port": port,
        "server.headless": not browser,
        "server.showEmailPrompt": False,
        "server.fileWatcherType": "none",
        "server.maxUploadSize": 512,
        # With this set, Streamlit does not ask an outside service for the machine's public address.
        "browser.serverAddress": "localhost" if host in ("0.0.0.0", "::") else host,
        "browser.gatherUsageStats": False,
        "client.toolbarMode": "viewer",
        # A full collection after each refresh of a progress bar would hold the interpreter, and starve the job.
        "runner.postScriptGC": False,
        "runner.magicEnabled": False,
        "theme.light.primaryColor": "#0072B2",
        "theme.dark.primaryColor": "#2B8FCB",
    }
    return [
        f"--{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in options.items()
    ]


def main(command: str, words: list[str]) -> None:
    parser = Parser(command)
    parser.add_argument("--port", type=int, default=8501, help="Default: 8501.")
    parser.add_argument("--runs", metavar="DIR", default="runs", help="Where runs are kept. Default: runs.")
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
    parser.add_argument("--no-browser", action="store_true", help="Do not open a browser.")
    add_flags(parser, "the model that the app starts with", ModelSettings)
    arguments = parser.parse_args(words)
    model = ModelSettings.build(given(arguments, ModelSettings))
    if not _is_loopback(arguments.host):
        print(
            f"Warning: the app has no login. Whoever can reach {arguments.host}:{arguments.port} can run models "
            "and read files as you. An SSH tunnel to 127.0.0.1 is safer.",
            file=sys.stderr,
        )
    _check_port(arguments.host, arguments.port)
    os.environ["INTERP_RUNS"] = str(Path(arguments.runs).expanduser().resolve())
    os.environ["INTERP_MODEL"] = json.dumps(model.model_dump(exclude_defaults=True))
    has_screen = sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )

    from streamlit.web.cli import main as streamlit

    flags = streamlit_flags(arguments.host, arguments.port, has_screen and not arguments.no_browser)
    streamlit(["run", str(files("interp.apps") / "main.py"), *flags], standalone_mode=False)
