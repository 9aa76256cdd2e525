"""The other end of tests/native/driver.cc."""

import os
import struct
import subprocess
import tempfile

import numpy as np
import onnx

from roideploy._core.abi import MAX_RANK


def ints(*values):
    return struct.pack(f"<{len(values)}q", *values)


def blob(data):
    return ints(len(data)) + data


def pack_attributes(attributes):
    packed = ints(len(attributes))
    for name, value in attributes.items():
        kind = {int: 0, float: 1, str: 2}.get(type(value), 3)
        numbers = np.array(value if kind in (1, 3) else [], np.float64)
        packed += blob(name.encode()) + ints(kind, value if kind == 0 else 0)
        packed += blob(value.encode() if kind == 2 else b"") + blob(numbers.tobytes())
    return packed


def memory_order(array):
    return np.argsort([-stride for stride in array.strides], kind="stable")


def pack_tensors(arrays, memory=None):
    """Each array is dense, in any order of its axes. None stands for a tensor with no data."""
    packed, padding = ints(len(arrays)), [0] * MAX_RANK
    for index, array in enumerate(arrays):
        array = np.empty(0, np.float32) if array is None else array
        shape = [*array.shape, *padding][:MAX_RANK]
        strides = [*(stride // array.itemsize for stride in array.strides), *padding][:MAX_RANK]
        packed += ints(
            onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.ndim, *shape, *strides
        )
        packed += blob(
            (memory[index] if memory else array.transpose(memory_order(array))).tobytes()
        )
    return packed


class DriverDiedError(Exception):
    pass


class Driver:
    def __init__(self, command, environment=()):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | dict(environment),
        )
        self.greeting = self._blob().decode()

    def _read(self, size):
        data = self.process.stdout.read(size)
        if len(data) < size:
            self.process.wait()
            self.log.seek(0)
            raise DriverDiedError(f"exit {self.process.returncode}: {self.log.read().decode()}")
        return data

    def _int(self):
        return struct.unpack("<q", self._read(8))[0]

    def _blob(self):
        return self._read(self._int())

    def request(self, message):
        """The resulting arrays, each still in the order in which it lies in memory."""
        self.process.stdin.write(message)
        self.process.stdin.flush()
        count = self._int()
        if count < 0:
            raise ValueError(self._blob().decode())
        results = []
        for _ in range(count):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(self._int())
            shape = np.frombuffer(self._blob(), np.int64)
            results.append(np.frombuffer(self._blob(), dtype).reshape(shape))
        return results

    def close(self):
        """A leak or a race that a sanitizer reports at exit fails here."""
        self.process.communicate()
        self.log.seek(0)
        with self.log:
            assert self.process.returncode == 0, self.log.read().decode()
