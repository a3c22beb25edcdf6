"""Finding a model's files, and saying what to do when they cannot be had."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from interp.errors import InterpError, advice
from interp.hashing import file_hash, fingerprint, remembered_hash


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _advice(error: Exception, revision: str | None) -> str:
    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in _causes(error))

    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in _causes(error)}
    if caused_by(errors.GatedRepoError):
        return "it is gated. Accept its terms on huggingface.co, then run `hf auth login` in a terminal."
    if caused_by(errors.RevisionNotFoundError):
        return f"it has no revision {revision!r}. Use one of the branches or commits on its page."
    if caused_by(errors.RepositoryNotFoundError, errors.HFValidationError) or statuses & {401, 403, 404}:
        what = f"no folder and no model with the revision {revision!r}" if revision else "no folder or model"
        return (
            f"there is {what} of that name that you may read. Check the spelling (such as Qwen/Qwen3-8B), "
            "or if it is private, run `hf auth login` in a terminal."
        )
    if caused_by(errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, ConnectionError, TimeoutError):
        return "it is not in the cache, and the hub cannot be reached. Connect, or give a local folder."
    if "trust_remote_code" in str(error):
        return "it needs to run code from its repository. " + advice(
            "If you trust that code, set trust_remote_code.",
            in_app="That can be allowed only when the app is started. Choose another model.",
        )
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
    return (
        f"{reason}. If a download broke off, delete the model from the cache (`hf cache rm`) and try again."
    )


@contextmanager
def explained(source: str, revision: str | None = None) -> Iterator[None]:
    """Turn the many errors of the hub, transformers and safetensors into one with a next step."""
    try:
        yield
    except InterpError:
        raise
    except Exception as error:
        raise InterpError(f"Cannot load {source}: {_advice(error, revision)}") from error


def hub_commit(source: str, file: str, revision: str | None = None) -> str:
    """The commit from which one of a repository's files now comes; offline, the cached one."""
    with explained(source, revision):
        return Path(hf_hub_download(source, file, revision=revision)).parent.name


def locate(source: str, revision: str | None) -> tuple[str, str]:
    """A model's id and commit. A folder's id is its absolute path, and its commit a fingerprint."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return source, hub_commit(source, "config.json", revision)
    if not (folder / "config.json").is_file():
        raise InterpError(
            f"The folder {source} has no config.json. Give a folder that holds a saved transformers model."
        )
    if revision:
        raise InterpError(f"{source} is a folder, which has no revisions. Leave the revision out.")
    folder = folder.resolve()
    return str(folder), folder.name if folder.parent.name == "snapshots" else _fingerprint(folder)


def _fingerprint(folder: Path) -> str:
    """A hash of samples of the weight files. It names the model, in stored runs too, and proves nothing."""
    digest = hashlib.sha256((folder / "config.json").read_bytes())
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(4096, size // 256)):
                file.seek(offset)
                digest.update(file.read(4096))
    return digest.hexdigest()[:40]


def stored_fingerprints(name: str, commit: str) -> dict[str, str]:
    """Hashes of the weights and the configuration of what `locate` found. A hub commit stands for both."""
    folder = Path(name)
    if not folder.is_dir():
        return {"weights": commit, "configuration": commit}
    patterns = ("*.safetensors", "pytorch_model*.bin", "*.index.json", "adapter_*")
    files = sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})
    with explained(name), ThreadPoolExecutor() as pool:
        weights = dict(zip((path.name for path in files), pool.map(remembered_hash, files), strict=True))
        return {"weights": fingerprint(weights), "configuration": file_hash(folder / "config.json")}
