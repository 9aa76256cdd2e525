import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from device.build import FOLDER, SITE, build
from support.paths import ROOT

REQUIRED = ["torch", "torchvision", "onnx", "onnx_ir", "onnxscript", "onnxruntime", "pytest"]
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
SANITIZER_SECONDS = 240


def capabilities(rehearse):
    if missing := [name for name in REQUIRED if not importlib.util.find_spec(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. PYTHON=... names another Python.")
    if rehearse:
        return [75]
    import torch

    if not torch.cuda.is_available():
        sys.exit(
            f"PyTorch {torch.__version__} finds no CUDA device. "
            "`make rehearse-gpu` takes the same steps on the CPU."
        )
    found = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return sorted({10 * major + minor for major, minor in found})


def use_the_build():
    """For every process that is started from here on."""
    gpu_runtime = ROOT / ".venv/runtimes/onnxruntime-gpu"
    paths = [SITE, ROOT / "tests", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    if gpu_runtime.exists() and os.path.realpath(sys.prefix) == os.path.realpath(ROOT / ".venv"):
        paths.append(gpu_runtime)
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    os.environ["OMP_WAIT_POLICY"] = "passive"
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ.pop("ROIDEPLOY_CUDA_VARIANT", None)


def run_tests(rehearse):
    """Returns whether they passed, and what was left out."""
    names = FOLDER / "left-out.json"
    names.write_text("[]")
    options = ["-p", "device.selection", f"--left-out={names}"]
    if rehearse:
        options.append("--rehearse")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=30", *options]
    return subprocess.call(command, cwd=ROOT) == 0, json.loads(names.read_text())


def find_sanitizer():
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    folders = [os.environ["PATH"], *(f"{toolkit}/bin" for toolkit in toolkits)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def run_small_calls(device, *watcher):
    """Returns the exit status, None if it took too long, and what it printed."""
    # PyTorch's own allocator would hide a read past a tensor's end.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    with subprocess.Popen(
        [*watcher, sys.executable, "-m", "device.small_calls", device],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            printed = process.communicate(timeout=SANITIZER_SECONDS)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None, process.communicate()[0]
    return process.returncode, printed


def start_sanitizers(pool, rehearse):
    if rehearse:
        return {"the sanitizers' calls, on the CPU": pool.submit(run_small_calls, "cpu")}
    program, flags = find_sanitizer(), ["--error-exitcode", "1", "--report-api-errors", "no"]
    return {
        f"compute-sanitizer {tool}": pool.submit(
            run_small_calls, "cuda", program, "--tool", tool, *flags
        )
        for tool in (SANITIZERS if program else [])
    }


def run_checks(rehearse):
    """Returns whether each passed, and what was left out."""
    with ThreadPoolExecutor(len(SANITIZERS)) as pool:
        watched = start_sanitizers(pool, rehearse)
        passed, left_out = run_tests(rehearse)
    outcomes = {"the tests' stand-ins, on the CPU" if rehearse else "the tests": passed}
    if rehearse or not watched:
        left_out.append(f"compute-sanitizer, for want of {'a GPU' if rehearse else 'the program'}")
    for name, future in watched.items():
        status, printed = future.result()
        if "Device not supported" in printed:
            left_out.append(f"{name}, which does not support this device")
            continue
        outcomes[name] = status == 0
        if status != 0:
            why = f"took more than {SANITIZER_SECONDS} s" if status is None else "failed"
            print(f"\n{name} {why}:\n{printed[:4000]}")
    return outcomes, left_out


def main():
    parser = argparse.ArgumentParser(prog="python -m device")
    parser.add_argument("--rehearse", action="store_true", help="take the same steps on the CPU")
    rehearse, start = parser.parse_args().rehearse, time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    targets = capabilities(rehearse)
    print(f"Building in {FOLDER}, for {sys.executable}")
    build(targets)
    use_the_build()
    outcomes, left_out = run_checks(rehearse)

    # The tables come last, so that nothing else uses the device meanwhile.
    print("\nTiming the kernels and a whole detector")
    tables = []
    for module, checked in (("table", "the table's results"), ("whole", "the detectors' counts")):
        command = [sys.executable, "-m", f"device.{module}", "cpu" if rehearse else "cuda"]
        table = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        outcomes[f"{checked}, against torchvision's"] = table.returncode == 0
        tables.append(table.stdout)
    report = "\n".join(
        [
            *(f"{'Passed' if passed else 'FAILED'}: {name}" for name, passed in outcomes.items()),
            *(f"Left out: {name}" for name in left_out),
            f"All that took {time.monotonic() - start:.0f} s.\n",
            *tables,
        ]
    )
    (FOLDER / "report.md").write_text(report)
    print(f"What follows is also in {FOLDER / 'report.md'}\n\n{report}", end="")
    return int(not all(outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
