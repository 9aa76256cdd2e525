"""Says which configurations of a framework's packaged zoo the adapter accepts: `make zoo`.

Each model is built and described, with no weights. With --export, it is also seeded, exported at a
small size and checked. With --distinct, that is done only for a model that has a class of layer
which no earlier one had.
"""

import argparse
import collections
import contextlib
import logging
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from roideploy_export._cli.errors import one_line
from roideploy_export._commands.export import Options, export_source
from roideploy_export._commands.sources import load_source
from roideploy_export._detectors.adapters import adapter_named
from roideploy_export._io.table import print_rows
from roideploy_export._torch.request import Limits, Request
from support.box_heads import some_boxes
from support.detectors import WIDE
from support.frameworks import seed

SMALL = Limits(min_size=192, max_size=288, proposals=40, detections=20)
INITIALISERS = ("kaiming_normal_", "kaiming_uniform_", "normal_", "uniform_", "trunc_normal_")


def detectron2_configs(only):
    """Each R-CNN's file and family."""
    from roideploy_export._detectors.adapters.detectron2.zoo import ZOO

    for path in sorted([*ZOO.rglob("*.yaml"), *ZOO.rglob("*.py")]):
        name = str(path.relative_to(ZOO))
        # Those are parts of others, tests, and a wrapper of another framework.
        if re.search("common/|quick_schedules|Base-|mmdet_", name) or not re.search(only, name):
            continue
        if family := re.search(
            "(cascade|panoptic|fast|faster|mask|keypoint)_(mask_)?(rcnn|fpn)", name
        ):
            backbone = re.search("C4|DC5|$", name)[0] or "FPN"
            form = "YAML" if path.suffix == ".yaml" else "LazyConfig"
            yield path, f"{family[1]}, {backbone}, {form}"


def openmmlab_configs(framework, only):
    """Each file that has an RoI head, and that head."""
    from roideploy_export._detectors.adapters.mmdet.config import read_config
    from roideploy_export._detectors.adapters.mmdet.zoo import zoo_of

    for path in sorted(zoo_of(framework).glob("[!_]*/**/*.py")):
        if not re.search(only, str(path)):
            continue
        try:
            model = read_config(path, Request()).get("model") or {}
        except ImportError:  # of another package, so only the name can tell
            model = {"roi_head": {"type": "?"}} if "rcnn" in path.name else {}
        except Exception:  # a few files of the zoo are broken
            continue
        if model.get("roi_head"):
            yield path, model["roi_head"]["type"]


def load(framework, path, limits, is_initialised):
    """A Fast R-CNN is exported for given boxes."""
    takes_boxes = bool(re.search("fast[-_]rcnn", path.name))
    if takes_boxes or re.search("sparse|queryinst", path.name):
        limits = Limits(limits.min_size, limits.max_size)
    request = Request(random_weights=True, limits=limits, given_boxes=takes_boxes)
    with contextlib.ExitStack() as stack:
        if not is_initialised:
            for name in INITIALISERS:  # which take most of the time
                stack.enter_context(mock.patch.object(torch.nn.init, name, lambda x, *_, **__: x))
        adapter, _ = load_source(f"{framework}:{path}", request)
    adapter.model.eval()
    adapter.describe()
    return adapter


def kinds_of_layer(model):
    """Those that inference runs, and that are not PyTorch's own."""
    kinds = {type(module) for name, module in model.named_modules() if "loss" not in name}
    return {kind for kind in kinds if not kind.__module__.startswith("torch.")}


def shorten(backbone):
    """Keeps each kind of block, but no more than two of one in a stage."""
    for stage in backbone.modules():
        is_stage = isinstance(stage, torch.nn.Sequential) and len(stage) > 2
        if is_stage and len({repr(block) for block in list(stage)[1:]}) == 1:
            del stage[2:]


def export_small(framework, path, exporter):
    torch.manual_seed(0)
    adapter = load(framework, path, SMALL, is_initialised=True)
    shorten(adapter.model.backbone)
    boxes = {"proposals.boxes": some_boxes(WIDE[:192, :288])[None]}
    given = boxes | {"proposals.groups": np.zeros((1, 9))} if adapter.request.given_boxes else {}
    seed(adapter.model, lambda: adapter.run_reference([WIDE], given))
    with tempfile.TemporaryDirectory() as folder:
        export_source(adapter, [WIDE], Path(folder, "model.onnx"), Options(exporter=exporter))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("detectron2", "mmdet", "mmrotate"))
    parser.add_argument("--only", default="", metavar="REGEX", help="of the files' paths")
    parser.add_argument("--export", choices=("dynamo", "torchscript"))
    parser.add_argument("--distinct", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    framework, only = arguments.framework, arguments.only
    adapter_named(framework)
    configs = (
        detectron2_configs(only)
        if framework == "detectron2"
        else openmmlab_configs(framework, only)
    )
    outcomes, seen = collections.defaultdict(list), set()
    if arguments.distinct:  # the shortest names are those of the plainest models
        configs = sorted(
            configs, key=lambda config: ("50" not in config[0].name, len(config[0].name))
        )
    for path, family in configs:
        kinds = set()
        try:
            kinds = kinds_of_layer(load(framework, path, Limits(), is_initialised=False).model)
            if arguments.distinct and kinds <= seen:
                continue
            seen |= kinds
            if arguments.export:
                export_small(framework, path, arguments.export)
            outcome = "accepted"
        except Exception as error:
            if arguments.distinct and not kinds:  # `make zoo` lists those that are refused
                continue
            outcome = one_line(error).removesuffix(".")
        print(f"{path.parent.name}/{path.name}: {outcome}", flush=True)
        outcomes[family].append(outcome)
    rows = []
    for family, each in sorted(outcomes.items()):
        reasons = collections.Counter(o.partition(", which")[0] for o in each if o != "accepted")
        why = "; ".join(f"{count}: {reason[:70]}" for reason, count in reasons.most_common())
        rows.append([family, f"{each.count('accepted')} of {len(each)}", why])
    every = [outcome for each in outcomes.values() for outcome in each]
    print_rows(
        ["family", "accepted", "why not"],
        [*rows, ["all", f"{every.count('accepted')} of {len(every)}", ""]],
    )


if __name__ == "__main__":
    main()
