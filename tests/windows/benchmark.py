"""Times the box pooling of the builds for Linux and Windows in turns: `make bench-windows`."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from roideploy_export._io.table import print_rows
from support import wine

RUNS = {
    "Linux": lambda *words, **options: subprocess.run(["roideploy", *words], **options),
    "Windows": wine.roideploy,
}


def measure(run, folder):
    command = ("bench", "fpn-box", "--seconds", "0.5", "--json", "times.json")
    run(*command, cwd=folder, check=True)
    return json.loads(Path(folder, "times.json").read_text())["results"][0]["ms"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[measure(run, folder) for run in RUNS.values()] for _ in range(3)]
    linux, windows = map(statistics.median, zip(*rounds, strict=True))
    row = ["fpn-box", f"{linux:.1f}", f"{windows:.1f}", f"{windows / linux:.2f}"]
    print_rows(["ms", *RUNS, "ratio"], [row], True)
