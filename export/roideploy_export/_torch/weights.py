"""Finds a model's weights in a checkpoint, under any prefix, and loads them."""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from roideploy_export._io.files import StrPath
from roideploy_export._torch.checkpoint import read_checkpoint

# What DataParallel and torch.compile put into a name, at any depth.
_WRAPPERS = ("module", "_orig_mod")
# Where checkpoints keep the weights that were trained, from the likeliest on.
_USUAL = ("state_dict", "model", "model_state_dict", "model_state", "net", "module", "weights")
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def _unwrapped(parts: Iterable[str]) -> str:
    return ".".join(part for part in parts if part not in _WRAPPERS)


def _likelihood(prefix: str) -> list[int]:
    """Less is likelier."""
    parts = prefix.split(".") if prefix else []
    return [_USUAL.index(part) if part in _USUAL else len(_USUAL) for part in parts]


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def _are_equal(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(
        isinstance(second.get(key), Tensor) and torch.equal(value, second[key])
        for key, value in first.items()
        if isinstance(value, Tensor) and (key in second or not key.endswith(_STATISTICS))
    )


class Checkpoint:
    """`choice` names one of several sets of weights, by the start or a part of their prefix."""

    def __init__(self, path: StrPath, choice: str | None = None) -> None:
        self.path = os.fspath(path)
        self._content, self._entries = read_checkpoint(path)
        self.choice = choice

    def field(self, *keys: str) -> Any:
        """What it holds under those nested keys, in upper or lower case, or None."""
        found = self._content
        for key in keys:
            items = found.items() if isinstance(found, Mapping) else ()
            found = next((value for name, value in items if str(name).lower() == key), None)
        return found

    def _under(self, prefix: str) -> dict[str, Any]:
        start = f"{prefix}." if prefix else ""
        return {k.removeprefix(start): v for k, v in self._entries.items() if k.startswith(start)}

    def _prefixes(self, keys: Collection[str]) -> Counter[str]:
        """How many of the keys lie under each."""
        wanted = {_unwrapped(key.split(".")) for key in keys}
        counts: Counter[str] = Counter()
        for name in self._entries:
            parts = name.split(".")
            for cut, part in enumerate(parts):
                if part not in _WRAPPERS and _unwrapped(parts[cut:]) in wanted:
                    counts[".".join(parts[:cut])] += 1
        return counts

    def coverage(self, keys: Collection[str]) -> int:
        return max(self._prefixes(keys).values(), default=0)

    def _choose(self, candidates: list[str]) -> str:
        names = ", ".join(prefix or "." for prefix in candidates)
        if self.choice is not None:
            choice = self.choice.strip(".")
            fitting = [prefix for prefix in candidates if prefix == choice] or [
                prefix for prefix in candidates if f".{choice}." in f".{prefix}."
            ]
            if len(fitting) != 1:
                raise ValueError(f"--weights-key {self.choice} must name one of these: {names}")
            return fitting[0]
        first, *others = candidates
        if not all(_are_equal(self._under(first), self._under(other)) for other in others):
            warnings.warn(
                f"{self.path} has {len(candidates)} sets of weights that fit: {names}. "
                f"It uses {first or '.'}; choose with --weights-key",
                stacklevel=1,
            )
        return first

    def find(self, keys: Collection[str]) -> dict[str, Any]:
        """All that lies under the prefix that has the most of these keys, spelt as they are."""
        counts = self._prefixes(keys)
        if not counts:
            return dict(self._entries)
        # A running average may lack the statistics of batch norm, and then uses the model's.
        least = min(max(counts.values()), sum(not key.endswith(_STATISTICS) for key in keys))
        candidates = [prefix for prefix, count in counts.items() if count >= least]
        sizes = self._prefixes([key for key in keys if not key.endswith(_STATISTICS[-1])])
        candidates.sort(key=lambda prefix: (-sizes[prefix], _likelihood(prefix)))
        state = self._under(self._choose(candidates))
        if not any(key.endswith(_STATISTICS) for key in state):
            likeliest = self._under(candidates[0])
            state |= {key: value for key, value in likeliest.items() if key.endswith(_STATISTICS)}
        spelt = {_unwrapped(key.split(".")): key for key in keys}
        found = {key: value for key, value in state.items() if key in keys}
        for key, value in state.items():
            if key not in keys:
                plain = _unwrapped(key.split("."))
                found.setdefault(spelt.get(plain, plain), value)
        return found


def _alters_a_layer(model: nn.Module, key: str) -> bool:
    """Whether it is a further layer of a stack, or a bias that the model was built without."""
    module = model
    for part in key.split("."):
        child = dict(module._modules.items()).get(part)
        if child is None:
            return part.isdecimal() or part in module._parameters
        module = child
    return False


def load_state(model: nn.Module, state: Mapping[str, Any], source: str) -> None:
    own = model.state_dict()
    for key, value in state.items():
        if isinstance(value, Tensor) and key in own and own[key].shape != value.shape:
            raise ValueError(
                f"{source} does not fit the model: {key} has shape {list(value.shape)} there, "
                f"and {list(own[key].shape)} in the model"
            )
    missing, unused = model.load_state_dict(dict(state), strict=False)
    if missing or any(_alters_a_layer(model, key) for key in unused):
        faults = [
            f"it {verb} {_some(keys)}"
            for verb, keys in (("lacks", missing), ("also has", unused))
            if keys
        ]
        raise ValueError(f"{source} does not fit the model: {'; '.join(faults)}")
    if unused:
        warnings.warn(f"the model has no use for {_some(unused)}, in {source}", stacklevel=1)


def load_weights(model: nn.Module, checkpoint: Checkpoint) -> None:
    load_state(model, checkpoint.find(model.state_dict().keys()), checkpoint.path)


def expect_no_nan(model: nn.Module) -> None:
    spoilt = [
        name
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
        if tensor.is_floating_point() and not tensor.is_sparse and tensor.isnan().any()
    ]
    if spoilt:
        raise ValueError(f"the model has NaN in {_some(spoilt)}: its training may have diverged")
