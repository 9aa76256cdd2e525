"""How each framework treats a photo before its network, and the results after it."""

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
    "detectron2": Rules(usual_loader="pillow", scales_twice=True, clips_in_photo=True),
    "mmdet": Rules(usual_loader="opencv", suppresses_in_photo=True),  # and mmrotate
}
