"""Fine-tunes a small Faster R-CNN on a folder in Pascal VOC's layout, on one core.

python examples/voc/fine_tune.py BCCD cells --body mobilenet
"""

import argparse
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import network
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_area
from torchvision.transforms.functional import to_tensor

STEPS = {"mobilenet": 1300, "resnet": 650}  # of one crop each, which take about ten minutes
CROP = 320  # pixels of the resized photo


@dataclass(frozen=True)
class Sample:
    photo: Path
    boxes: list[list[float]]
    names: list[str]


def read_samples(folder: Path, part: str) -> list[Sample]:
    """Those of ImageSets/Main/PART.txt, or all if the folder has no parts."""
    files = sorted((folder / "Annotations").glob("*.xml"))
    if (parts := folder / "ImageSets" / "Main").is_dir():
        listed = set(map(str.strip, (parts / f"{part}.txt").read_text("utf-8-sig").splitlines()))
        files = [file for file in files if file.stem in listed]
    if not files:
        raise SystemExit(f"{folder / 'Annotations'} has no .xml files to train on")
    photos = {photo.stem: photo for photo in (folder / "JPEGImages").iterdir()}
    samples = []
    for file in files:
        sample = Sample(photos[file.stem], [], [])
        for thing in ElementTree.parse(file).findall("object"):
            sides = ("xmin", "ymin", "xmax", "ymax")
            x1, y1, x2, y2 = (float(thing.findtext(f"bndbox/{side}", "")) for side in sides)
            sample.boxes.append([x1, y1, x2, y2])
            sample.names.append(thing.findtext("name", "").strip())
        samples.append(sample)
    return samples


def random_crop(sample: Sample, classes: list[str]) -> tuple[Tensor, dict[str, Tensor]]:
    """A square of the photo, at the scale at which the detector sees it. It may be mirrored."""
    photo = Image.open(sample.photo).convert("RGB")
    scale = min(network.MIN_SIZE / min(photo.size), network.MAX_SIZE / max(photo.size))
    width, height = (round(side * scale) for side in photo.size)
    left, top = (random.randint(0, max(side - CROP, 0)) for side in (width, height))
    photo = photo.resize((width, height), Image.Resampling.BILINEAR)
    image = to_tensor(photo.crop((left, top, left + CROP, top + CROP)))
    whole = torch.tensor(sample.boxes).reshape(-1, 4) * scale - torch.tensor([left, top] * 2)
    boxes = whole.clamp(0, CROP)
    is_visible = box_area(boxes) > 0.3 * box_area(whole).clamp(max=CROP**2)
    if random.random() < 0.5:
        image = image.flip(2)
        boxes[:, [0, 2]] = CROP - boxes[:, [2, 0]]
    labels = torch.tensor([1 + classes.index(name) for name in sample.names], dtype=torch.int64)
    return image, {"boxes": boxes[is_visible], "labels": labels[is_visible]}


def train(body: str, samples: list[Sample], classes: list[str], steps: int) -> dict[str, Tensor]:
    random.seed(0)
    torch.manual_seed(0)
    detector = network.build(body, len(classes), pretrained=True).train()
    detector.backbone.body.eval()  # one crop is too little for the batch norms' statistics
    detector.transform.min_size = (CROP,)  # so that a crop keeps its scale
    pretrained = set(detector.backbone.body.parameters())
    groups = [
        {"params": [each for each in detector.parameters() if each in pretrained]},
        {"params": [each for each in detector.parameters() if each not in pretrained]},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [2e-4, 1e-3], steps, pct_start=0.1)
    for step in range(steps):
        if step % len(samples) == 0:
            random.shuffle(samples)
        image, truth = random_crop(samples[step % len(samples)], classes)
        loss = torch.stack(list(detector([image], [truth]).values())).sum()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(detector.parameters(), 5)
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    return dict(detector.state_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune a small Faster R-CNN.")
    parser.add_argument("data", type=Path, help="a folder with Annotations and JPEGImages")
    parser.add_argument("output", type=Path, help="a new folder, for the model and its weights")
    parser.add_argument("--body", choices=network.BODIES, default="mobilenet")
    parser.add_argument("--part", default="train", help="of ImageSets/Main (default: train)")
    parser.add_argument("--steps", type=int, help="default: as many as take about ten minutes")
    arguments = parser.parse_args()
    output, body = arguments.output, arguments.body
    if output.exists():
        parser.error(f"{output} exists already")
    torch.set_num_threads(1)
    samples = read_samples(arguments.data, arguments.part)
    classes = sorted({name for sample in samples for name in sample.names})
    weights = train(body, samples, classes, arguments.steps or STEPS[body])
    output.mkdir(parents=True)
    (output / "weights.safetensors").write_bytes(safetensors.torch.save(weights))
    (output / "classes.txt").write_text("\n".join(classes) + "\n", "utf-8")
    shutil.copy(network.__file__, output)
    print(
        f"roideploy export {output}/network.py:{body} --weights {output}/weights.safetensors "
        f"--classes {output}/classes.txt -o {output}/model.onnx"
    )


if __name__ == "__main__":
    main()
