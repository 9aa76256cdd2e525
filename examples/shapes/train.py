"""Trains the tiny Mask R-CNN on generated pictures, in about five minutes on one core.

python examples/shapes/train.py mine.safetensors
"""

import argparse
from pathlib import Path

import safetensors.torch
import torch
from model import build
from pictures import picture
from torch import nn

BATCH = 4
FIRST_SEED = 10_000  # pictures below it, and from a million up, are never trained on


def train(steps: int) -> nn.Module:
    torch.manual_seed(0)
    detector: nn.Module = build().train()
    optimizer = torch.optim.AdamW(detector.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for step in range(steps):
        first = FIRST_SEED + step * BATCH
        batch = [picture(seed) for seed in range(first, first + BATCH)]
        images = [torch.tensor(pixels).permute(2, 0, 1) / 255 for pixels, _ in batch]
        targets = [{name: torch.tensor(rows) for name, rows in truth.items()} for _, truth in batch]
        loss = torch.stack(list(detector(images, targets).values())).sum()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(detector.parameters(), 5)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    return detector


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train the tiny Mask R-CNN.")
    parser.add_argument("weights", type=Path, help="the .safetensors file to write")
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    arguments.weights.write_bytes(safetensors.torch.save(train(arguments.steps).state_dict()))
