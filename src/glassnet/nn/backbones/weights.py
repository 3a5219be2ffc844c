"""Pretrained weights: downloaded on first use, verified and cached, or read from the user's directory."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from glassnet.graph.node import Array
from glassnet.nn.backbones.registry import BackboneSpec
from glassnet.utils.atomic_write import PathLike, write_atomically
from glassnet.utils.locks import import_lock

_HUB_FILE_NAME = "model.safetensors"
_TIMEOUT_SECONDS = 60


def find_weights(spec: BackboneSpec, directory: PathLike | None) -> Path:
    """Returns the file in `directory`, which may hold other weights of the same shapes, or else the cached one."""
    if directory is None:
        path = _get_cache_directory() / f"{spec.name}.safetensors"
        if not (path.is_file() and _compute_sha256(path) == spec.sha256):
            path.unlink(missing_ok=True)
            _download_weights(spec, path)
        return path
    paths = [Path(directory).expanduser() / name for name in (f"{spec.name}.safetensors", _HUB_FILE_NAME)]
    if existing_paths := [path for path in paths if path.is_file()]:
        return existing_paths[0]
    raise FileNotFoundError(
        f"{directory} has neither {paths[0].name} nor {paths[1].name}. Save {_format_url(spec)} in it."
    )


def read_weights(path: Path) -> dict[str, Array]:
    """Returns the tensors by name, in PyTorch's layout."""
    with import_lock:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (SafetensorError, TypeError) as error:  # a TypeError is for a dtype that NumPy lacks
        raise ValueError(f"{path} cannot be read as safetensors: {error}. Download it again.") from None


def _download_weights(spec: BackboneSpec, path: Path) -> None:
    """The download goes to a temporary directory, so that neither cache ever holds a partial or corrupt file."""
    with import_lock:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="glassnet-") as temporary_directory:
        source = try_to_load_from_cache(spec.repository, _HUB_FILE_NAME, revision=spec.revision)
        if not (isinstance(source, str) and _compute_sha256(Path(source)) == spec.sha256):
            description = f"{spec.megabytes} MB, {spec.license} license"
            print(f"Downloading {spec.repository} ({description}) from Hugging Face to {path}", file=sys.stderr)
            try:
                # Without a network this fails at once, where the download would retry for half a minute.
                url = hf_hub_url(spec.repository, _HUB_FILE_NAME, revision=spec.revision)
                get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
                source = hf_hub_download(
                    spec.repository, _HUB_FILE_NAME, revision=spec.revision, cache_dir=temporary_directory
                )
            except Exception as error:  # the exception types depend on the client's HTTP library
                raise _build_download_error(spec, path, type(error.__cause__ or error).__name__) from error
            if _compute_sha256(Path(source)) != spec.sha256:
                raise _build_download_error(spec, path, "checksum mismatch")
        with write_atomically(path) as temporary_path:
            shutil.copyfile(source, temporary_path)


def _build_download_error(spec: BackboneSpec, path: Path, cause: str) -> ConnectionError:
    return ConnectionError(
        f"The weights of {spec.name} could not be downloaded ({cause}). To work offline, save\n"
        f"  {_format_url(spec)}\nas\n  {path}\n"
        "Or train from scratch, with --backbone none."
    )


def _format_url(spec: BackboneSpec) -> str:
    return f"https://huggingface.co/{spec.repository}/resolve/{spec.revision}/{_HUB_FILE_NAME}"


def _compute_sha256(path: Path) -> str:
    with import_lock:
        import hashlib  # it loads OpenSSL, which a network without a backbone does not need

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_cache_directory() -> Path:
    if directory := os.environ.get("GLASSNET_WEIGHTS"):
        return Path(directory).expanduser()
    with import_lock:
        import platformdirs

    return platformdirs.user_cache_path("glassnet") / "weights"
