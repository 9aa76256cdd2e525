"""A real Triton server on loopback, from nvidia-pytriton, and calls with its own client."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tritonclient.grpc
import tritonclient.http
from PIL import Image
from pycocotools import mask as run_lengths

from support.paths import ROOT

PACKAGES = ROOT / ".venv/runtimes/triton"
CLIENTS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
_PATIENCE = 120  # seconds


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


class Server:
    def __init__(self, ports, log):
        self.ports, self._log = ports, log

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def client(self, protocol):
        return Client(protocol, self.ports[protocol])


@contextlib.contextmanager
def running(command, **environment):
    """Starts a command that takes tritonserver's flags, and stops it and all that it started."""
    assert PACKAGES.exists(), f"{PACKAGES} is missing: run `make {PACKAGES.relative_to(ROOT)}`"
    ports = dict(zip(("http", "grpc", "metrics"), _free_ports(3), strict=True))
    search_path = os.pathsep.join(filter(None, (str(PACKAGES), os.environ.get("PYTHONPATH"))))
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [*command, *(f"--{name}-port={port}" for name, port in ports.items())],
            env=os.environ | {"PYTHONPATH": search_path} | environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        server, deadline = Server(ports, log), time.monotonic() + _PATIENCE
        try:
            while "Started Metrics Service" not in server.log():
                assert process.poll() is None, server.log()
                assert time.monotonic() < deadline, server.log()
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.status = process.wait(_PATIENCE)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def serving(repository, *flags, **environment):
    command = [sys.executable, "-m", "roideploy_export", "triton", "--serve", repository, *flags]
    return running(command, **environment)


class Client(contextlib.AbstractContextManager):
    def __init__(self, protocol, port):
        self._module = CLIENTS[protocol]
        patience = {"network_timeout": _PATIENCE} if protocol == "http" else {}
        self.triton = self._module.InferenceServerClient(f"127.0.0.1:{port}", **patience)

    def __exit__(self, *_):
        self.triton.close()

    def tensors(self, model, photos, score_thresholds=None):
        """The outputs of one request, by name."""
        given = [("photo", "BYTES", np.array(photos, object))] if photos else []
        if score_thresholds is not None:
            given.append(("score_threshold", "FP32", np.float32(score_thresholds)))
        inputs = [self._module.InferInput(name, [len(v), 1], kind) for name, kind, v in given]
        for target, (*_, values) in zip(inputs, given, strict=True):
            target.set_data_from_numpy(values[:, None])
        result = self.triton.infer(model, inputs)
        response = result.get_response()
        if isinstance(response, dict):
            return {row["name"]: result.as_numpy(row["name"]) for row in response["outputs"]}
        return {row.name: result.as_numpy(row.name) for row in response.outputs}

    def detect(self, model, photos, score_thresholds=None):
        """Each photo's rows."""
        outputs = self.tensors(model, photos, score_thresholds)
        counts = outputs.pop("count")[:, 0]
        return [{k: v[n, :count] for k, v in outputs.items()} for n, count in enumerate(counts)]


def decoded(rows, size):
    """A photo's rows as its framework has them, with masks [N,H,W] and no names."""
    found = {name: values for name, values in rows.items() if name != "names"}
    found["labels"] = rows["labels"].astype(np.int64)
    if "masks" in rows:
        masks = [run_lengths.decode(json.loads(text)) for text in rows["masks"]]
        found["masks"] = np.array(masks, bool).reshape(len(masks), *size)
    return found


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()
