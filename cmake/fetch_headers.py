"""Unpacks the headers of one pinned conda-forge package: fetch_headers.py NAME FOLDER.

No wheel ships the headers of ONNX Runtime or Highway. They are the same on every platform.
"""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract

PINS = {
    "onnxruntime": (
        "onnxruntime-cpp ==1.20.1",
        "7f922be30f5aa09c14ca836f69dc31114d20fbcc44271eb7b4ee4a73c3693541",
    ),
    "highway": (
        "libhwy ==1.4.0",
        "06ab9eb5db305b29f0f671dced4a43eca4b0c1990351bad963d25341057f74d4",
    ),
}


async def fetch(name: str, folder: Path) -> None:
    spec, digest = PINS[name]
    (records,) = await Gateway().query(["conda-forge"], ["linux-64"], [spec], recursive=False)
    urls = [str(record.url) for record in records if (record.sha256 or b"").hex() == digest]
    if not urls:
        raise LookupError(f"conda-forge has no {spec} with the SHA-256 {digest}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        await download_and_extract(Client(), urls[0], Path(scratch), bytes.fromhex(digest))
        shutil.rmtree(folder, ignore_errors=True)
        Path(scratch, "include").rename(folder)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], Path(sys.argv[2])))
    os._exit(0)  # on a busy machine, rattler's threads can abort Python while it shuts down
