import pytest

from roideploy_export import export
from support import shapes


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiles") / "model.onnx"
    options = {"exporter": "torchscript", "check": False, "class_names": shapes.CLASS_NAMES}
    export(shapes.trained(), None, path, outputs=["class_scores", "embeddings"], **options)
    return path
