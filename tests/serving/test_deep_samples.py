"""A detector of five 16-bit bands on a real server, whose temporary folder has an awkward name."""

import io

import numpy as np
import pytest
import tifffile
import torch
from tritonclient.utils import InferenceServerException

import roideploy_export
from support import cli, detectors, triton
from support.partners import assert_partners

BANDS = np.dstack([detectors.WIDE, detectors.WIDE[::-1, :, :2]])[::4, ::4].astype(np.uint16) * 200


@pytest.fixture(scope="module")
def model():
    made = detectors.small("faster", thin=True, min_size=96, max_size=160, box_score_thresh=0.3)
    made.backbone.body.stem[0] = torch.nn.Conv2d(5, 16, 7, 2, 3).eval()
    made.transform.image_mean, made.transform.image_std = [0.3] * 5, [0.1] * 5
    return made


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    for name in ("plain", "whole"):
        options = {"samples": "uint16", "end_to_end": name == "whole", "check": False}
        roideploy_export.export(model, None, folder / name, exporter="torchscript", **options)
        cli.succeeds("triton", folder / name, "-o", folder / "models")
    (scratch := folder / "my files: é").mkdir()
    flag = "--disable-auto-complete-config"
    with (
        triton.serving(folder / "models", flag, TMPDIR=str(scratch)) as server,
        server.client("grpc") as opened,
    ):
        yield opened


@pytest.mark.parametrize("name", ["plain", "whole"])
def test_a_tiff_gives_torchvisions_detections(model, client, name):
    tiff = io.BytesIO()
    tifffile.imwrite(tiff, BANDS, photometric="minisblack", planarconfig="contig")
    with torch.no_grad():
        (expected,) = model([torch.tensor(BANDS / np.float32(65535)).permute(2, 0, 1)])
    assert len(expected["boxes"]) > 1
    (rows,) = client.detect(name, [tiff.getvalue()])
    assert_partners(triton.decoded(rows, None), {k: v.numpy() for k, v in expected.items()})
    with pytest.raises(InferenceServerException, match="it has 3 channels, and the model takes 5"):
        client.detect(name, [triton.encoded(detectors.TALL)])
