"""Subprocesses and their environments, for glassnet, a baseline checkout and the peers."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
# Without the two thresholds, the C allocator returns each large tensor to the system, which slows PyTorch by 25%.
PEER_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": "1000000000",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


@dataclass(frozen=True)
class ProcessResult:
    stdout: str
    stderr_lines: list[tuple[float, str]]  # each with the seconds since the process started
    seconds: float
    peak_megabytes: float

    @property
    def json(self):
        return json.loads(self.stdout)


@dataclass(frozen=True)
class Interpreter:
    """A Python executable and its environment. By default it imports the same glassnet as this process."""

    executable: str = sys.executable
    environment: dict = field(default_factory=os.environ.copy)
    import_paths: tuple = (REPOSITORY_ROOT,)

    @classmethod
    def for_library(cls, library, options):
        """`library` is "glassnet", "baseline" or the name of a peer."""
        if library == "glassnet":
            return cls()
        if library == "baseline":
            return cls(import_paths=(options.baseline, REPOSITORY_ROOT))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        return cls(options.peer_python, environment | PEER_VARIABLES)

    def with_variables(self, **variables):
        return replace(self, environment=self.environment | {name: str(value) for name, value in variables.items()})

    def with_bytecode_cache(self, directory):
        """An installed package has its bytecode. A read-only checkout would otherwise compile it in every process."""
        return self.with_variables(PYTHONPYCACHEPREFIX=directory, PYTHONDONTWRITEBYTECODE="")

    def start_process(self, *arguments, **popen_options):
        import_paths = filter(None, [*map(str, self.import_paths), self.environment.get("PYTHONPATH")])
        environment = self.environment | {"PYTHONPATH": os.pathsep.join(import_paths)}
        return subprocess.Popen([self.executable, *map(str, arguments)], env=environment, text=True, **popen_options)

    def run_process(self, *arguments):
        """Runs a process to completion, and exits if it fails. The peak memory comes from `wait4`, so it needs Unix."""
        with tempfile.TemporaryFile("w+") as stdout:
            start = time.perf_counter()
            with self.start_process(*arguments, stdout=stdout, stderr=subprocess.PIPE) as process:
                stderr_lines = [(time.perf_counter() - start, line) for line in process.stderr]
                _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if status:
                sys.exit("".join(line for _, line in stderr_lines) + f"Command failed: {shlex.join(process.args)}")
            stdout.seek(0)
            peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            return ProcessResult(stdout.read(), stderr_lines, seconds, peak_bytes / 1e6)

    def run_glassnet(self, *arguments, cache=None):
        """Runs `glassnet ARGUMENTS --json` into a temporary run directory. `cache=None` is an empty compile cache."""
        with tempfile.TemporaryDirectory() as directory:
            interpreter = self.with_variables(GLASSNET_CACHE=cache or Path(directory, "cache"))
            return interpreter.run_process("-m", "glassnet", *arguments, "--json", "--out", Path(directory, "run"))

    def has_package(self, package):
        script = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({package!r}) is None)"
        return self.start_process("-c", script).wait() == 0


class Worker:
    """Runs generator functions in a subprocess, which is idle between requests. Arguments and values travel as JSON."""

    def __init__(self, interpreter):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = interpreter.start_process("-m", "benchmarks.harness.worker", **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self._process.__exit__(*exception_info)

    def start_generator(self, function, *args):
        """Calls `function(*args)` in the subprocess, and returns the first value that it yields."""
        return self._send_request({"function": f"{function.__module__}:{function.__name__}", "args": args})

    def read_next(self):
        return self._send_request(None)

    def _send_request(self, request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (response := self._process.stdout.readline()):
            sys.exit(f"A worker exited with status {self._process.wait()}. Its traceback is above.")
        return json.loads(response)
