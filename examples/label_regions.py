"""Labels given boxes in a real photo with pretrained weights, through ONNX Runtime.

python examples/label_regions.py build/demo
"""

import sys
from pathlib import Path

import numpy as np
import region_classifier
import skimage.data
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from safetensors.torch import load_file
from torchvision.models import ResNet18_Weights

import roideploy
import roideploy_export

WEIGHTS = "timm/resnet18.a1_in1k"
# Two of scikit-image's photos side by side, and a box on each.
ROIS = np.array([[0, 40, 10, 420, 290], [0, 570, 10, 780, 230]], np.float32)


def main(folder: Path) -> None:
    model, example = region_classifier.build()
    model.resnet.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    path = folder / "regions.onnx"
    report = roideploy_export.export(
        model, example, path, dynamic={"image": [0, 2, 3], "rois": [0]}
    )
    print(f"Exported {path} with {report.nodes}")

    coffee = Image.fromarray(skimage.data.coffee()).resize((450, 300))
    photo = np.hstack([skimage.data.chelsea(), np.asarray(coffee)])
    image = (photo.transpose(2, 0, 1)[None] / 255).astype(np.float32)
    (scores,) = roideploy.session(path).run(None, {"image": image, "rois": ROIS})
    with torch.no_grad():
        expected = model.eval()(torch.from_numpy(image), torch.from_numpy(ROIS))["scores"].numpy()

    picture = Image.fromarray(photo)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(18)
    for (_, *box), row in zip(ROIS.tolist(), scores, strict=True):
        label = f"{ResNet18_Weights.DEFAULT.meta['categories'][row.argmax()]} {row.max():.0%}"
        print(f"  box {box}: {label}")
        draw.rectangle(box, outline="yellow", width=3)
        draw.text(
            (box[0] + 8, box[1] + 6), label, "yellow", font, stroke_width=2, stroke_fill="black"
        )
    picture.save(folder / "regions.png")
    print(f"Saved {folder / 'regions.png'}")
    print(f"Largest difference from PyTorch on this photo: {np.abs(scores - expected).max():.2g}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
