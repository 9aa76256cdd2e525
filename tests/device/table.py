"""Checks and times each kernel beside torchvision's and the memory floor: table DEVICE.

On the CPU, this only rehearses the code, on small inputs.
"""

import dataclasses
import functools
import sys

import numpy as np
import torch
import torchvision

from device.variants import deterministic, forced, variants_of
from roideploy import ops
from roideploy._core import device as driver
from roideploy._core import native
from roideploy_export._bench import pytorch
from roideploy_export._bench.console import markdown
from roideploy_export._bench.workloads import IMAGE, WORKLOADS
from roideploy_export._check.timing import median_times, wall_clock

DEFAULT, DETERMINISTIC, PEER, WRONG = "default", "deterministic", "torchvision", "WRONG"
SINGLE, BOTH = [torch.float32], [torch.float32, torch.float16]
FORWARD = {"fpn-box": BOTH, "fpn-mask": BOTH, "c4": SINGLE, "few-boxes": SINGLE}
BACKWARD = ["fpn-box", "fpn-mask", "c4"]
# Candidates, groups, the IoU threshold, and how many are kept.
SUPPRESSIONS = [
    *((count, 1, 0.7, 1000) for count in (1000, 2000, 4000)),
    (5000, 5, 0.7, 1000),
    (90000, 90, 0.5, 100),
]
NOTES = """Medians in µs, on data that is on the device. "default" is the rule's choice, and the
speed-up is its own over torchvision. A variant that cannot take a case leaves it to the rule.
torchvision gets a pyramid's boxes already split by level, and copies channels-last maps.
Its NMS waits for the host, and that wait counts.
The floor is the inputs' and the output's bytes at the speed of a large copy, {speed:.0f} GB/s."""


@dataclasses.dataclass
class Row:
    name: str
    ms: dict  # by column; None where the result was wrong
    size: int  # the bytes of the inputs and of the output


def device_clock(run):
    """The device is kept busy while the host queues the call, so that the host's time is hidden."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(3_000_000)
    start.record()
    run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


def within(manner, call):
    def run():
        with manner():
            return call()

    return run


def is_close(found, expected):
    """torchvision rounds in another way on the very edge of a cell, and so differs there."""
    right = torch.isclose(found.float(), expected, rtol=5e-3, atol=5e-3)
    return bool(right.float().mean() > 0.998)


def size_of(*tensors):
    return sum(tensor.nbytes for tensor in tensors)


def label(*words, dtype, channels_last):
    layout = "channels-last" if channels_last else "NCHW"
    return " ".join([*words, str(dtype).removeprefix("torch."), layout])


def laid_out(tensors, dtype, channels_last):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return [t.to(dtype, memory_format=layout, copy=True) if t.ndim == 4 else t for t in tensors]


class Table:
    def __init__(self, device):
        self.device, self.rehearsal = device, device == "cpu"

    def times(self, runs):
        seconds, clock = (0.003, wall_clock) if self.rehearsal else (0.2, device_clock)
        return median_times(runs, seconds, clock=clock)

    def compare(self, ours, peer, is_right):
        right = {name: run for name, run in ours.items() if is_right(run())}
        return dict.fromkeys(ours) | self.times(right | {PEER: peer})

    def bytes_a_millisecond(self):
        source = torch.ones(1 << (20 if self.rehearsal else 26), device=self.device)
        copy = functools.partial(torch.empty_like(source).copy_, source)
        return 2 * source.nbytes / self.times({"copy": copy})["copy"]

    def workload(self, name):
        workload = WORKLOADS[name]
        if self.rehearsal:
            workload = dataclasses.replace(workload, channels=8, boxes=8)
        arrays = workload.inputs()
        tensors = [torch.from_numpy(array).to(self.device) for array in arrays]
        # Values that float16 holds, so that one reference serves both types.
        return workload, arrays, [t.half().float() if t.ndim == 4 else t for t in tensors]

    def forward(self, name, dtypes):
        workload, arrays, plain = self.workload(name)
        reference = pytorch.torchvision_contender(workload, arrays, plain)
        expected = torch.from_numpy(reference.to_array(reference.run())).to(self.device)
        for dtype in dtypes:
            for channels_last in (False, True):
                tensors = laid_out(plain, dtype, channels_last)
                call = pytorch.our_call(workload, tensors)
                ours = {DEFAULT: call} | {
                    variant: within(functools.partial(forced, variant), call)
                    for variant in variants_of(workload.op, workload.attributes, channels_last)
                }
                # torchvision takes boxes of the features' type only.
                alike = [tensor.to(dtype) for tensor in tensors]
                peer = pytorch.torchvision_contender(workload, arrays, alike)
                yield Row(
                    label(name, dtype=dtype, channels_last=channels_last),
                    self.compare(ours, peer.run, lambda found: is_close(found, expected)),
                    size_of(*tensors, call()),
                )

    def backward(self, name, channels_last):
        workload, arrays, plain = self.workload(name)
        tensors = laid_out(plain, torch.float32, channels_last)
        maps = [tensor.requires_grad_() for tensor in tensors if tensor.ndim == 4]
        output = pytorch.our_call(workload, tensors)()
        incoming = torch.randn_like(output)
        parts = pytorch.torchvision_calls(workload, arrays, tensors)

        def gradients(outputs, given):
            return lambda: torch.autograd.grad(
                outputs, maps, given, retain_graph=True, materialize_grads=True
            )

        call = gradients([output], [incoming])
        peer = gradients([part() for _, part in parts], [incoming[rows] for rows, _ in parts])
        expected = peer()
        ours = {DEFAULT: call, DETERMINISTIC: within(deterministic, call)}
        return Row(
            label("backward", name, dtype=torch.float32, channels_last=channels_last),
            self.compare(ours, peer, lambda found: all(map(is_close, found, expected))),
            size_of(*tensors, incoming),
        )

    def suppress(self, count, groups, threshold, most):
        if self.rehearsal:
            count //= 20
        random = np.random.default_rng(0)
        # As a detector's do, the candidates crowd around a few objects.
        objects = np.hstack([random.uniform(0, IMAGE, (40, 2)), random.uniform(20, 200, (40, 2))])
        chosen = objects[random.integers(0, 40, count)]
        centres = chosen[:, :2] + chosen[:, 2:] * random.normal(0, 0.3, (count, 2))
        halves = chosen[:, 2:] * np.exp(random.normal(0, 0.2, (count, 2)))
        corners = np.hstack([centres - halves, centres + halves])
        inputs = boxes, scores, labels = [
            torch.tensor(values, dtype=dtype, device=self.device)
            for values, dtype in (
                (corners, torch.float32),
                (random.permutation(count), torch.float32),
                (np.arange(count) % groups, torch.int32),
            )
        ]

        def peer():
            if groups == 1:
                return torchvision.ops.nms(boxes, scores, threshold)[:most]
            return torchvision.ops.batched_nms(*inputs, threshold)[:most]

        def is_right(found):
            """`batched_nms` moves each group's boxes apart, which rounds them."""
            expected = {*peer().tolist()}
            return len({*found[found >= 0].tolist()} ^ expected) <= 0.02 * len(expected)

        ours = {DEFAULT: lambda: ops.padded_nms(boxes, scores, labels, threshold, most)}
        return Row(
            f"NMS of {count} in {groups} {'groups' if groups > 1 else 'group'}, keeping {most}",
            self.compare(ours, peer, is_right),
            size_of(*inputs) + 4 * most,
        )

    def rows(self):
        for name, dtypes in FORWARD.items():
            yield from self.forward(name, dtypes)
        for name in BACKWARD:
            yield from (self.backward(name, channels_last) for channels_last in (False, True))
        yield from (self.suppress(*sizes) for sizes in SUPPRESSIONS)

    def heading(self):
        versions = f"roideploy {native.info().version}, PyTorch {torch.__version__}, "
        versions += f"torchvision {torchvision.__version__}"
        if self.rehearsal:
            return (
                "REHEARSAL ON THE CPU, on small inputs. No CUDA kernel ran, every variant's column "
                f"is the CPU's kernel, and the figures say nothing of a GPU.\n{versions}"
            )
        major, minor = driver.driver_cuda_version()
        return (
            f"{driver.cuda_devices()[0]} (sm_{driver.compute_capabilities()[0]}), driver for CUDA "
            f"{major}.{minor}, built with CUDA {native.info().cuda_release}\n{versions}"
        )


def render(rows, speed):
    def microseconds(ms):
        if ms is None:
            return WRONG
        return f"{ms * 1000:.1f}" if ms < 0.1 else f"{ms * 1000:.0f}"

    named = dict.fromkeys(name for row in rows for name in row.ms)
    columns = [*(name for name in named if name != PEER), PEER]
    lines = [
        [
            row.name,
            *(microseconds(row.ms[name]) if name in row.ms else "" for name in columns),
            f"{row.ms[PEER] / row.ms[DEFAULT]:.2f}×" if row.ms[DEFAULT] else "",
            microseconds(row.size / speed),
        ]
        for row in rows
    ]
    return markdown(["case", *columns, "speed-up", "floor"], lines)


def main(device):
    torch.manual_seed(0)
    table, rows = Table(device), []
    speed = table.bytes_a_millisecond()
    print(table.heading(), NOTES.format(speed=speed / 1e6), "", sep="\n")
    try:
        for row in table.rows():
            rows.append(row)
    finally:  # after a fault on the device, the rows so far are still worth having
        print(render(rows, speed), flush=True)
    return int(any(None in row.ms.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
