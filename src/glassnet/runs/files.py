"""The files of a run directory, its lock, and the only code that moves or deletes them.

A run or search that replaces another is written to the staging subdirectory, and the earlier one is not modified until
it has finished. It is then committed in three steps, each of which can be repeated after a crash:

1. Create the commit marker. From then on, readers use the staging directory (`atomic_write.resolve_committed`).
2. Copy the staged files to the root, and delete the earlier run's other files.
3. Delete the staged files: the manifest first, which returns readers to the root, and the marker last.
"""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path

from glassnet.training.fine_tuning_outcome import FINE_TUNING_SUFFIX
from glassnet.utils.atomic_write import (
    COMMIT_MARKER,
    STAGING_DIRECTORY,
    PathLike,
    has_signature,
    remove_temporary_files,
    resolve_committed,
    write_atomically,
)
from glassnet.utils.locks import import_lock

RUN_FILES = "run.json", "model.safetensors", "history.json", "report.html", "out_of_fold.npz"
MANIFEST, MODEL, HISTORY, REPORT, OUT_OF_FOLD = RUN_FILES
SEARCH_STATE, SEARCH_REPORT = SEARCH_FILES = "search.json", "trials.html"
ANIMATION = "animation.gif"
_EXPORTED_FILES = "model.onnx", ANIMATION
_FINE_TUNING_CHECKPOINT = Path(MODEL).stem + FINE_TUNING_SUFFIX
_RESERVED_FILES = (*RUN_FILES, *SEARCH_FILES)
_FORMATS = {RUN_FILES: "glassnet-run", SEARCH_FILES: "glassnet-search"}
"""The "format" key of a group's first file identifies the whole group, whose names other programs use too."""
_DEFAULT_PARENT = Path("runs")
_LOCK_FILE = ".glassnet.lock"
_LOCK_TIMEOUT_SECONDS = 0.25  # long enough for a process that only checks the directory


class RunDirectory:
    """The directory of a run or a search. Methods that modify it must be called inside `lock()`."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        """Where this run's files are written: `root`, or `staging` until a replacement is committed."""
        self.root = self.path.parent if self.path.name == STAGING_DIRECTORY else self.path
        self.staging = self.root / STAGING_DIRECTORY
        self._is_locked = False
        self._is_created = False

    @classmethod
    def from_path(cls, path: PathLike) -> RunDirectory:
        """`path` is a run directory, or one of a run's files."""
        path = Path(path).expanduser()
        return cls(path.parent if path.name in RUN_FILES and path.is_file() else path)

    @classmethod
    def resolve_output(cls, out: PathLike | None, source: str) -> RunDirectory:
        """`out`, or else a new directory that is named after the data's `source`, such as `runs/sales-1`."""
        if out is not None:
            return cls(out)
        prefix = re.sub(r"\W+", "-", Path(source).name.split(".")[0]).strip("-")[:40] or "run"
        suffixes = (path.name.removeprefix(f"{prefix}-") for path in _DEFAULT_PARENT.glob(f"{prefix}-*"))
        for index in count(1 + max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)):
            directory = cls(_DEFAULT_PARENT / f"{prefix}-{index}")
            _DEFAULT_PARENT.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                directory.root.mkdir()  # atomic, so concurrent processes get different indices
                break
        directory._is_created = True
        return directory

    @property
    def is_staged(self) -> bool:
        return self.path == self.staging

    @property
    def read_path(self) -> Path:
        """Where this run's files are read. It differs from `path` only during a commit."""
        return resolve_committed(self.path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes every other writer, and completes an interrupted commit. Reentrant for this object only.

        The operating system releases the lock of a killed process, so a stale lock file has no effect.
        """
        if self._is_locked:
            yield
            return
        with import_lock:
            import filelock  # slow to import, and readers take no lock

        if self.root.exists() and not self.root.is_dir():
            raise FileExistsError(f"{self.root} is a file, but a run needs a directory. Choose another name.")
        self._is_created |= not self.root.exists()
        file_lock = filelock.FileLock(self.root / _LOCK_FILE)
        try:
            file_lock.acquire(_LOCK_TIMEOUT_SECONDS)
        except filelock.Timeout:
            raise BlockingIOError(
                f"{self.root} is locked by another run or search that is still writing to it. "
                "Wait for that to end, or choose another directory."
            ) from None
        try:
            self._is_locked = True
            self._complete_commit()
            yield
        finally:
            self._is_locked = False
            try:
                # Before the release: filelock retries if the file that it has locked turns out to be unlinked.
                with suppress(OSError):
                    (self.root / _LOCK_FILE).unlink()
            finally:
                file_lock.release()
            if self._is_created:
                _remove_if_empty(self.root)

    def lock_existing(self) -> AbstractContextManager[None]:
        """`lock`, except that a missing directory is not created: reading from it then reports the error."""
        return self.lock() if self.root.is_dir() else nullcontext()

    def recover_commit(self) -> None:
        """Completes an interrupted commit, if there is one and the directory is writable and not locked."""
        if (self.staging / COMMIT_MARKER).exists():
            with suppress(OSError), self.lock():
                pass

    def check_available(self, overwrite: bool = False) -> None:
        """Raises `FileExistsError` if a new run would replace another program's file, or a run without `overwrite`."""
        if self.is_staged:
            raise FileExistsError(f"{self.path} is reserved for the replacement of {self.root}. Choose another name.")
        for names, format_name in _FORMATS.items():
            if (existing := _list_existing(self.root, names)) and _read_format(self.root / names[0]) != format_name:
                raise FileExistsError(
                    f"{self.root} contains {', '.join(existing)}, which a run would overwrite, but no readable "
                    f"{names[0]} written by glassnet. Choose another directory, or move those files."
                )
        if not overwrite and (existing := _list_existing(self.root, _RESERVED_FILES)):
            raise FileExistsError(
                f"{self.root} already contains {', '.join(existing)}. Choose another directory, or pass --overwrite to "
                "replace that run, or --resume to finish it."
            )

    def prepare_output(self, overwrite: bool = False) -> None:
        """Points `path` at a directory with no run: `staging` if `root` has one. Deletes an unfinished replacement."""
        self.check_available(overwrite)
        self._clear_staging()
        if _list_existing(self.root, _RESERVED_FILES):
            self.path = self.staging

    def select_staged(self, *names: str) -> None:
        """Points `path` at the unfinished replacement, if there is one that has any of the files `names`."""
        if _list_existing(self.staging, names):
            self.path = self.staging

    def delete_run(self) -> None:
        """Deletes the run at `path`, but not the search that it may belong to."""
        # The manifest identifies the others, so it goes last.
        _delete_files(self.path, [_FINE_TUNING_CHECKPOINT, *reversed(RUN_FILES)])
        _remove_if_empty(self.staging)

    def delete_derived_files(self) -> None:
        """Deletes the report and the exports at `path`, for when training has changed the weights that they show."""
        _delete_files(self.path, _list_signed(self.path, (REPORT, *_EXPORTED_FILES)))

    def copy_run(self, source_directory: Path, overwrite: bool = False) -> None:
        """Stores a copy of the finished run in `source_directory`, atomically."""
        self.prepare_output(overwrite)
        self.path = self.staging
        try:
            _copy_files(source_directory, self.staging, _list_existing(source_directory, RUN_FILES))
        except BaseException:
            self._clear_staging()
            raise
        self.commit()

    def commit(self) -> None:
        """Replaces the run in `root` with this finished one, if it is staged."""
        if self.is_staged:
            (self.staging / COMMIT_MARKER).touch()
            self._complete_commit()

    def _complete_commit(self) -> None:
        if not (self.staging / COMMIT_MARKER).exists():
            return
        self.path = self.root
        if (self.staging / MANIFEST).exists():
            staged_names, previous_names = _list_run_files(self.staging), _list_run_files(self.root)
            unrelated_names = set(_list_existing(self.root, _EXPORTED_FILES)) - set(previous_names)
            # A symlink is deleted, since a copy would overwrite its target.
            obsolete_names = [
                name for name in previous_names if name not in staged_names or (self.root / name).is_symlink()
            ]
            try:
                _delete_files(self.root, obsolete_names)
                _copy_files(self.staging, self.root, [name for name in staged_names if name not in unrelated_names])
            except OSError as error:
                raise OSError(
                    f"The new run in {self.root} has finished and is usable, but its files could not be moved out of "
                    f"{self.staging}: {error.__cause__ or error}. The next command that opens it tries again."
                ) from error
        self._clear_staging()

    def _clear_staging(self) -> None:
        if self.staging.is_dir():
            _delete_files(self.staging, [*_list_run_files(self.staging), COMMIT_MARKER])
            for name in _RESERVED_FILES:
                remove_temporary_files(self.staging / name)
                remove_temporary_files(self.root / name)
            _remove_if_empty(self.staging)


def _read_format(path: Path) -> object:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return json.loads(path.read_bytes()).get("format")
    return None


def _list_existing(directory: Path, names: Iterable[str]) -> list[str]:
    # A broken symlink counts, since writing would follow it.
    return [name for name in names if (directory / name).exists() or (directory / name).is_symlink()]


def _list_run_files(directory: Path) -> list[str]:
    """The files that glassnet wrote for the run in `directory`, the manifest first."""
    names = _list_existing(directory, (*_RESERVED_FILES, _FINE_TUNING_CHECKPOINT))
    return [*names, *_list_signed(directory, _EXPORTED_FILES)]


def _list_signed(directory: Path, names: Iterable[str]) -> list[str]:
    return [name for name in names if has_signature(directory / name, Path(name).suffix)]


def _copy_files(source_directory: Path, target_directory: Path, names: list[str]) -> None:
    for name in reversed(names):  # the manifest last
        with write_atomically(target_directory / name) as temporary_path:
            shutil.copyfile(source_directory / name, temporary_path)


def _delete_files(directory: Path, names: Iterable[str]) -> None:
    for name in names:
        (directory / name).unlink(missing_ok=True)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
