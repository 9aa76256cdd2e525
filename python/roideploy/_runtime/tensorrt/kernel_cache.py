"""Keeps the kernels that TensorRT-RTX compiles for an engine, so that the next load is quick."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

from roideploy._core.platform import cache_folder


class CacheFile:
    """One for each engine's path and kind of device. A cache is never worth an error."""

    def __init__(self, engine: str | os.PathLike[str], device_name: str) -> None:
        key = os.fsencode(f"{os.path.realpath(engine)}\0{device_name}")
        self.path = cache_folder() / "kernels" / hashlib.sha256(key).hexdigest()[:32]

    def read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError:
            return b""

    def write(self, content: bytes) -> None:
        with contextlib.suppress(OSError):
            if content and content != self.read():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Another process may be reading it.
                with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
                    Path(folder, "draft").write_bytes(content)
                    Path(folder, "draft").replace(self.path)


class KernelCache:
    """Needs a current CUDA context, and must outlive the execution context made with `config`."""

    def __init__(self, engine: Any, file: CacheFile) -> None:
        self._file, self.config = file, engine.create_runtime_config()
        self._cache = self.config.create_runtime_cache()
        self._engine = engine  # last, so that it is freed after what it made
        if content := file.read():
            self._cache.deserialize(content)  # which passes over a damaged or outdated one
        self.config.set_runtime_cache(self._cache)

    def save(self) -> None:
        if (content := self._cache.serialize()) is not None:
            self._file.write(bytes(content))
