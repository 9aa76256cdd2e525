"""Many clients send a real server photos of mixed sizes, some of them damaged.

Every answer is compared with PyTorch's for that photo. Run as a program, it prints the throughput.
"""

import argparse
import io
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tritonclient.utils import InferenceServerException

import roideploy_export
from support import cli, shapes, triton
from support.coco import average_precisions
from support.detectors import stock_detections
from support.partners import assert_partners

MODEL = "shapes"
SIZES = [(128, 160), (160, 128), (240, 320), (480, 640), (97, 211), (200, 200), (720, 1280)]
# Each makes a damaged file from a whole one, and has its own error.
DAMAGES = [
    (lambda content: content[: len(content) // 2], "truncated"),
    (lambda content: content[::-1], "not a picture in a known format"),
    (lambda content: b"", "not a picture in a known format"),
    (lambda content: b"P6 20000 20000 255 " + content, "more than Pillow's limit"),
]


class Photo(NamedTuple):
    content: bytes
    size: tuple[int, int]
    truth: dict
    expected: dict  # by PyTorch


def make_photos(count):
    model, photos = shapes.trained(), []
    for seed in range(count):
        size = SIZES[seed % len(SIZES)]
        pixels, truth = shapes.picture(seed, *size)
        content = triton.encoded(pixels, "JPEG", quality=90)
        (expected,) = stock_detections(model, np.array(Image.open(io.BytesIO(content))))
        photos.append(
            Photo(content, size, truth, expected | {"masks": expected["masks"][:, 0] > 0.5})
        )
    return photos


def export(path, **options):
    roideploy_export.export(
        shapes.trained(),
        shapes.picture(0)[0],
        path,
        exporter="torchscript",
        **{"class_names": shapes.CLASS_NAMES} | options,
    )
    return path


def precisions(client, model, photos):
    """The box and mask AP through the server, and in PyTorch."""
    found = [triton.decoded(*client.detect(model, [p.content]), p.size) for p in photos]
    truths = [photo.truth for photo in photos]
    return average_precisions(truths, found), average_precisions(
        truths, [p.expected for p in photos]
    )


def send(server, photos, requests, clients):
    """Returns the seconds that it took, and how many requests were damaged: one in ten."""
    random = np.random.default_rng(0)
    plan = [
        (photos[random.integers(len(photos))], DAMAGES[n // 10 % 4] if n % 10 == 3 else None)
        for n in range(requests)
    ]
    places, answers = iter(range(requests)), [None] * requests

    def work(number):
        with server.client(("grpc", "http")[number % 2]) as client:
            for place in places:
                photo, damage = plan[place]
                content = damage[0](photo.content) if damage else photo.content
                try:
                    (answers[place],) = client.detect(MODEL, [content])
                except InferenceServerException as error:
                    answers[place] = error

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(work, range(clients)))
    seconds = time.perf_counter() - start
    for (photo, damage), answer in zip(plan, answers, strict=True):
        assert isinstance(answer, InferenceServerException) == bool(damage), answer
        if damage:
            assert damage[1] in answer.message(), answer
        else:
            assert_partners(triton.decoded(answer, photo.size), photo.expected, mask_iou=0.95)
    return seconds, sum(damage is not None for _, damage in plan)


def batch_sizes(server):
    """How many batches of each size the server has run, by its own count."""
    with server.client("http") as client:
        (stats,) = client.triton.get_inference_statistics(MODEL)["model_stats"]
    return {row["batch_size"]: row["compute_infer"]["count"] for row in stats["batch_stats"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    photos = make_photos(98)
    with tempfile.TemporaryDirectory() as folder:
        cli.succeeds("triton", export(Path(folder, f"{MODEL}.onnx")), "-o", folder)
        with triton.serving(folder) as server:
            seconds, damaged = send(server, photos, options.requests, options.clients)
            batches = sum(batch_sizes(server).values())
            with server.client("grpc") as client:
                served, stock = precisions(client, MODEL, photos)
    print(
        f"{options.clients} clients sent {options.requests} requests, {damaged} of them damaged, "
        "and each got its own answer.\n"
        f"{options.requests / seconds:.0f} requests a second, in batches of "
        f"{options.requests / batches:.1f}, on {len(os.sched_getaffinity(0))} cores.\n"
        f"Box and mask AP on {len(photos)} photos: {served[0]:.4f} and {served[1]:.4f} through "
        f"Triton, {stock[0]:.4f} and {stock[1]:.4f} in PyTorch."
    )


if __name__ == "__main__":
    main()
