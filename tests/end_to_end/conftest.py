from types import SimpleNamespace

import pytest
from PIL import Image

import roideploy_export
from support import coco, detectors, shapes
from support.end_to_end import wrapped

SIZES = [(128, 160), (200, 333), (97, 90), (400, 250), (150, 300)]


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The trained detector in both kinds of file, and PyTorch's AP on pictures of many sizes."""
    folder, model = tmp_path_factory.mktemp("end-to-end"), shapes.trained()
    plain = folder / "plain.onnx"
    options = {"exporter": "torchscript", "check": False, "class_names": shapes.CLASS_NAMES}
    roideploy_export.export(model, None, plain, **options)
    photos, truths = zip(*(shapes.picture(900 + n, *SIZES[n % 5]) for n in range(40)), strict=True)
    files = [folder / f"{n}.png" for n in range(len(photos))]
    for photo, file in zip(photos, files, strict=True):
        Image.fromarray(photo).save(file, compress_level=1)
    expected = [detectors.stock_detections(model, photo)[0] for photo in photos]
    precisions = coco.average_precisions(truths, expected)
    assert min(precisions) > 0.5

    def assert_as_precise(found):
        assert coco.average_precisions(truths, found) == pytest.approx(precisions, abs=0.002)

    return SimpleNamespace(
        plain=plain,
        path=wrapped(plain, folder / "model.onnx"),
        photos=photos,
        files=files,
        expected=expected,
        assert_as_precise=assert_as_precise,
    )
