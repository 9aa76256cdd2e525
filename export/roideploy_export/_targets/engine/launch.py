"""Runs `worker.py` in a process of its own, and passes on what it reports."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Progress = Callable[[str, int, int], None]


def _environment(scratch: Path) -> dict[str, str]:
    """RTX's parser opens libtensorrt_rtx.so, which its wheel lacks, and aborts without it."""
    environment = dict(os.environ)
    libraries = importlib.util.find_spec("tensorrt_rtx_libs")
    if libraries and libraries.origin:
        for library in Path(libraries.origin).parent.glob("libtensorrt_rtx.so.?"):
            (scratch / "libtensorrt_rtx.so").symlink_to(library)
        folders = (str(scratch), environment.get("LD_LIBRARY_PATH"))
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return environment


def run_worker(job: Mapping[str, Any], scratch: Path, progress: Progress | None) -> Any:
    # With `-m`, a file in the user's folder could stand in for one of the worker's imports.
    command = [sys.executable, str(Path(__file__).with_name("worker.py"))]
    last: dict[str, Any] = {}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (scratch / "log").open("w+", errors="replace") as log,
        subprocess.Popen(command, stderr=log, env=_environment(scratch), **pipes) as worker,
    ):
        try:
            assert worker.stdout is not None
            assert worker.stdin is not None
            with contextlib.suppress(OSError), worker.stdin:
                json.dump(job, worker.stdin)
            for line in worker.stdout:
                last = json.loads(line) if line.startswith("{") and line.endswith("}\n") else {}
                if progress and "progress" in last:
                    progress(*last["progress"])
            worker.wait()
        finally:
            worker.kill()
            worker.wait()
        log.seek(0)
        said = log.read().strip().splitlines()[-1:]
    if "done" in last:
        return last["done"]
    code = worker.returncode
    how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    crash = ": ".join([f"TensorRT crashed while it built the engine ({how})", *said])
    raise RuntimeError(last.get("error", crash))
