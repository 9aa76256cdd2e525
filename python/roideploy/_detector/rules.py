"""How each framework treats a photo before its network, the results after it, and a data set."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    usual_loader: str  # that files before format 4 mean
    first_label: int = 0
    rounds_sizes: bool = True  # a resized side goes to the nearest pixel, and not down
    scales_twice: bool = False  # to min_size and then to max_size, so a half may round otherwise
    normalises_shares: bool = False  # it divides samples by white before it takes off the mean
    suppresses_in_photo: bool = False  # rotated boxes, whose overlaps differ a little there
    clips_in_photo: bool = False  # it clips the boxes again, and drops the empty ones
    pastes_whole_pixels: bool = False  # it resizes a mask into them, and does not read centres
    gives_probabilities: bool = False  # its masks are float32 [N,1,H,W]
    gives_keypoint_peaks: bool = False  # as `keypoints_scores`, and not a probability after x and y
    keypoint_offset: float = 0.0  # from its keypoints to COCO's, which count pixels
    sizes_poses_by_box: bool = False  # for AP by size, and not by the extent of the keypoints
    orders_classes_as_listed: bool = False  # in an annotation file, and not by their ids
    has_things_first: bool = False  # among the semantic head's channels, and not last
    fine_limit: int | None = None  # on the detections, for all of COCO's figures but AP itself
    voc_offsets: tuple[int, int] = (0, 0)  # taken off a Pascal VOC box's first corner, and its last

    def scaled(self, height: int, width: int, min_size: int, max_size: int) -> tuple[int, int]:
        short, long = sorted((height, width))
        if self.scales_twice:
            first = min_size / short * long
            second = min(max_size / max(min_size, first), 1)
            sides = min_size * second, first * second
            exact = sides if height < width else sides[::-1]
        else:
            scale = min(min_size / short, max_size / long)
            exact = height * scale, width * scale
        half = 0.5 if self.rounds_sizes else 0
        return max(math.floor(exact[0] + half), 1), max(math.floor(exact[1] + half), 1)


RULES = {
    "torchvision": Rules(
        usual_loader="any",
        first_label=1,  # 0 is the background
        rounds_sizes=False,
        normalises_shares=True,
        pastes_whole_pixels=True,
        gives_probabilities=True,
        gives_keypoint_peaks=True,
    ),
    "detectron2": Rules(
        usual_loader="pillow",
        scales_twice=True,
        clips_in_photo=True,
        keypoint_offset=-0.5,
        sizes_poses_by_box=True,
        has_things_first=True,
        voc_offsets=(1, 0),
    ),
    "mmdet": Rules(  # and mmrotate
        usual_loader="opencv",
        suppresses_in_photo=True,
        orders_classes_as_listed=True,
        fine_limit=1000,
        voc_offsets=(1, 1),
    ),
}
