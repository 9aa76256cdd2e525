"""What the graph makes of its detections, in ONNX Runtime and in OpenVINO."""

import numpy as np
import onnx_ir as ir
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torchvision.models.detection import roi_heads

from roideploy._detector.results import finish, photo_ratio
from roideploy._detector.settings import Settings
from roideploy_export._passes.end_to_end import epilogue, masks
from roideploy_export._passes.end_to_end.prologue import Prepared
from support.end_to_end import RUNTIMES, compiled, paste

pytestmark = pytest.mark.parametrize("runtime", RUNTIMES)

FLOAT, INT32 = ir.DataType.FLOAT, ir.DataType.INT32
PHOTO = 330, 470


def settings_of(framework, **others):
    return Settings(800, 1333, None, 32, [0], [1], framework=framework, **others)


def random_boxes(count, least, greatest):
    random = np.random.default_rng(0)
    starts = random.uniform(-4, 30, (count, 2))
    sides = np.exp(random.uniform(np.log(least), np.log(greatest), (count, 2)))
    return np.hstack([starts, starts + sides]).astype(np.float32)


def noisy_masks(count):
    """Far rougher than any trained head's."""
    return torch.randn(count, 28, 28).mul(3).sigmoid().numpy()


def pasted_by_the_graph(runtime, framework, small, boxes):
    def to_paste(small, boxes):
        cells, pixels, _ = masks.to_paste(settings_of(framework), small, boxes, (28, 28))
        return {"masks": cells, "boxes": pixels}

    shapes = {"small": (FLOAT, [1, "rows", 28, 28]), "boxes": (FLOAT, [1, "rows", 4])}
    found = compiled(runtime, to_paste, **shapes)(small[None], boxes[None])
    rows = zip(found["masks"][0], found["boxes"][0], strict=True)
    return np.stack([paste(mask, box, *PHOTO) for mask, box in rows])


def test_torchvisions_masks_are_exact(runtime):
    small, boxes = noisy_masks(30), random_boxes(30, 0.1, 500) + np.float32([4] * 4)
    expected = roi_heads.paste_masks_in_image(
        torch.tensor(small)[:, None], torch.tensor(boxes), PHOTO
    )
    found = pasted_by_the_graph(runtime, "torchvision", small, boxes)
    assert_allclose(found, expected[:, 0], atol=1e-4)


def at_pixel_centres(small, boxes):
    """As detectron2 and mmdetection paste."""
    x1, y1, x2, y2 = torch.tensor(boxes).T[..., None, None]
    x = (torch.arange(PHOTO[1]) + 0.5 - x1) / (x2 - x1)
    y = (torch.arange(PHOTO[0])[:, None] + 0.5 - y1) / (y2 - y1)
    grid = torch.stack(torch.broadcast_tensors(x, y), 3) * 2 - 1
    pasted = torch.nn.functional.grid_sample(
        torch.tensor(small)[:, None], grid, align_corners=False
    )
    return pasted[:, 0].numpy()


def test_the_others_masks_are_exact_in_boxes_of_up_to_113_pixels(runtime):
    small, boxes = noisy_masks(30), random_boxes(30, 0.3, 113)
    boxes[0] = 0.9, 1.9, 113.9, 114.9
    found = pasted_by_the_graph(runtime, "detectron2", small, boxes)
    expected = at_pixel_centres(small, boxes)
    matters = np.maximum(found, expected) > 0.4  # on a CPU, they cut off the fringe
    assert_allclose(found[matters], expected[matters], atol=1e-4)


def test_and_near_in_larger_ones(runtime):
    small, boxes = noisy_masks(30), random_boxes(30, 114, 450)
    found = pasted_by_the_graph(runtime, "detectron2", small, boxes) >= 0.5
    expected = at_pixel_centres(small, boxes) >= 0.5
    assert ((found & expected).sum((1, 2)) / (found | expected).sum((1, 2))).min() > 0.99


def upright_rows():
    boxes = random_boxes(24, 5, 100) * np.float32(9)
    boxes[[0, 5, 6, 13]] = [[7, 9, 7, 90], [1200, 5, 1300, 50], [3, 8, 40, 8], [0, 0, 0, 40]]
    return {"boxes": boxes, "masks": noisy_masks(24)}


def rotated_rows():
    boxes = np.random.default_rng(0).uniform(
        [0, 0, 1, 1, -3.14], [1200, 850, 400, 400, 3.14], (24, 5)
    )
    boxes[::3, 4] *= 0.005  # detectron2 clips these
    boxes[3, 0] = -500
    return {"boxes": boxes.astype(np.float32)}


@pytest.mark.parametrize(
    ("framework", "convention"),
    [("detectron2", "xyxy"), ("mmdet", "xyxy"), ("detectron2", "degrees"), ("mmdet", "le135")],
)
def test_a_batch_is_finished_as_detector_finishes_it(runtime, framework, convention):
    settings = settings_of(framework, box_convention=convention, mask_threshold=0.3)
    settings = Settings(**vars(settings) | {"fixed_size": (800, 1100)})
    rows = rotated_rows() if settings.is_rotated else upright_rows()
    rows |= {"scores": np.float32(np.linspace(1, 0.1, 24)), "labels": np.int32(range(24))}
    batch = {name: values.reshape(2, 12, *values.shape[1:]) for name, values in rows.items()}
    types = {
        name: (ir.DataType.from_numpy(v.dtype), ["B", *v.shape[1:]]) for name, v in batch.items()
    }

    def finished(count, *tensors):
        limits, ratio = (
            count.builder.constant(v) for v in (PHOTO[::-1], photo_ratio(settings, PHOTO))
        )
        outputs = {tensor.value.name: tensor.value for tensor in (count, *tensors)}
        for value in outputs.values():
            value.name += ".given"
        results = epilogue.finish(settings, outputs, Prepared({}, limits, ratio), None)
        return {value.name: count.builder.read(value, value.dtype) for value in results}

    counts = np.int32([12, 9])
    outputs = compiled(runtime, finished, count=(INT32, ["B"]), **types)(counts, *batch.values())
    kept = outputs.pop("count")
    assert (kept < counts).any() == (framework == "detectron2")
    end_to_end = Settings(**vars(settings) | {"end_to_end": True})
    for n, count in enumerate(counts):
        expected = finish(settings, {name: v[n, :count] for name, v in batch.items()}, PHOTO)
        found = finish(end_to_end, {name: v[n, : kept[n]] for name, v in outputs.items()}, PHOTO)
        assert not any(values[n, kept[n] :].any() for values in outputs.values())
        assert found.keys() == expected.keys()
        assert_array_equal(found["labels"], expected["labels"])
        for name in expected.keys() - {"masks"}:
            assert_allclose(found[name], expected[name], atol=2e-4, rtol=1e-6)
        for mask, wanted in zip(found.get("masks", ()), expected.get("masks", ()), strict=True):
            assert (mask != wanted).sum() <= 0.01 * wanted.sum()
