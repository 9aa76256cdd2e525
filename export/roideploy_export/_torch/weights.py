"""Finds a model's weights in a checkpoint, under any prefix, and loads them."""

import functools
import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from roideploy_export._io.files import StrPath
from roideploy_export._io.text import some
from roideploy_export._torch.checkpoint import PickledObject, is_module, read_checkpoint
from roideploy_export._torch.pickled_settings import restore_settings

# What DataParallel and torch.compile put into a name, at any depth.
_WRAPPERS = ("module", "_orig_mod")
_BATCH_COUNT = "num_batches_tracked"
_STATISTICS = ("running_mean", "running_var", _BATCH_COUNT)
# The start of a name, up to the word by which trainers call a running average of the weights.
_AVERAGE = re.compile(
    r"(.*?[._])?(ema|swa|shadow|avg|averaged?)(model|callback|weights)?([_{][^.]*)?(?=\.)",
    re.IGNORECASE,
)


def _unwrapped(parts: Iterable[str]) -> str:
    return ".".join(part for part in parts if part not in _WRAPPERS)


def _is_under(name: str, prefix: str) -> bool:
    return not prefix or name.startswith(f"{prefix}.")


def _are_equal(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(
        isinstance(second.get(key), Tensor) and torch.equal(value, second[key])
        for key, value in first.items()
        if isinstance(value, Tensor) and (key in second or not key.endswith(_STATISTICS))
    )


def _spelt_as(keys: Collection[str], state: Mapping[str, Any]) -> dict[str, Any]:
    """The model and the checkpoint may have wrappers in different places."""
    spelt = {_unwrapped(key.split(".")): key for key in keys}
    found = {key: value for key, value in state.items() if key in keys}
    for key, value in state.items():
        if key not in keys:
            plain = _unwrapped(key.split("."))
            found.setdefault(spelt.get(plain, plain), value)
    return found


@dataclass(frozen=True)
class Weights:
    """One set of a checkpoint's."""

    state: dict[str, Any]  # by the model's own keys
    beside: Sequence[str] = ()  # tensors of the same trained module that lie outside the set
    module: PickledObject | None = None  # if the whole module was pickled


class Checkpoint:
    """`choice` names one of several sets of weights, by the start or a part of their prefix."""

    def __init__(
        self, path: StrPath, choice: str | None = None, allow_unused: bool = False
    ) -> None:
        self.path, self.choice, self._allow_unused = os.fspath(path), choice, allow_unused
        self._content, entries = read_checkpoint(path)
        self._modules = {name: e.value for name, e in entries.items() if is_module(e.value)}
        self._entries = {name: e for name, e in entries.items() if name not in self._modules}
        self.restored: list[str] = []  # the settings that `load` took from a pickled module

    @functools.cached_property
    def sha256(self) -> str:
        return hashlib.sha256(Path(self.path).read_bytes()).hexdigest()

    def field(self, *keys: str) -> Any:
        """What it holds under those nested keys, in upper or lower case, or None."""
        found = self._content
        for key in keys:
            items = found.items() if isinstance(found, Mapping) else ()
            found = next((value for name, value in items if str(name).lower() == key), None)
        return found

    def forget(self, prefix: str) -> None:
        """Leaves out a set that the framework itself never loads, unless the user chose a set."""
        if self.choice is None:
            self._entries = {k: v for k, v in self._entries.items() if not _is_under(k, prefix)}

    def _under(self, prefix: str, sets: Sequence[str]) -> dict[str, Any]:
        """Without the other sets that lie within it."""
        inner = [other for other in sets if other != prefix and _is_under(other, prefix)]
        return {
            name.removeprefix(prefix).removeprefix("."): entry.value
            for name, entry in self._entries.items()
            if _is_under(name, prefix) and not any(_is_under(name, other) for other in inner)
        }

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

    def _sets(self, keys: Collection[str]) -> list[str]:
        """The prefix of each set of weights for those keys, from the fullest on."""
        counts = self._prefixes([key for key in keys if not key.endswith(_BATCH_COUNT)])
        if not counts:
            return [""]
        # A running average may lack the statistics of batch norm, and the layers that were frozen.
        least = min(max(counts.values()), sum(not key.endswith(_STATISTICS) for key in keys))
        fitting = [prefix for prefix, count in counts.most_common() if count >= least]
        own_averages = {found[0] for key in keys if (found := _AVERAGE.match(key))}
        for name, entry in self._entries.items():
            average = _AVERAGE.match(name)
            if (
                average
                and not average[0].endswith(tuple(own_averages))
                and getattr(entry.value, "ndim", 0) > 1
                and not any(_is_under(f"{prefix}.", average[0]) for prefix in fitting)
            ):
                inside = (p for p, _ in counts.most_common() if _is_under(f"{p}.", average[0]))
                fitting.append(next(inside, average[0]))
        return fitting

    def _choose(self, sets: list[str]) -> str:
        names = ", ".join(prefix or "." for prefix in sets)
        if self.choice is None:
            first, *others = (self._under(prefix, sets) for prefix in sets)
            if all(_are_equal(first, other) for other in others):
                return sets[0]
            raise ValueError(
                f"{self.path} has {len(sets)} different sets of weights: {names}. "
                "Choose the one that you evaluated, with --weights-key"
            )
        choice = self.choice.strip(".")
        fitting = [prefix for prefix in sets if prefix == choice] or [
            prefix for prefix in sets if f".{choice}." in f".{prefix}."
        ]
        if len(fitting) != 1:
            raise ValueError(f"--weights-key {self.choice} must name one of these: {names}")
        return fitting[0]

    def _beside(self, chosen: str, sets: Sequence[str]) -> list[str]:
        """Such as a layer that a wrapper runs before its detector."""
        owners = {id(e.owner) for name, e in self._entries.items() if _is_under(name, chosen)}
        return [
            name
            for name, entry in self._entries.items()
            if id(entry.owner) in owners
            and getattr(entry.value, "ndim", 0) > 0
            and not any(_is_under(name, prefix) for prefix in sets)
        ]

    def find(self, keys: Collection[str]) -> Weights:
        """The set that has these keys."""
        sets = self._sets(keys)
        chosen = self._choose(sets)
        state, fullest = self._under(chosen, sets), self._under(sets[0], sets)
        if _AVERAGE.match(f"{chosen}.") and chosen != sets[0]:
            if not state.keys() & fullest.keys():
                raise ValueError(
                    f"the tensors of {chosen} in {self.path} have no names. Copy them into the "
                    "model with the library that averaged them, and save its state dict"
                )
            state = fullest | state
        elif not any(key.endswith(_STATISTICS) for key in state):
            state |= {key: value for key, value in fullest.items() if key.endswith(_STATISTICS)}
        module = next((self._modules[p] for p in (chosen, *sets) if p in self._modules), None)
        return Weights(_spelt_as(keys, state), self._beside(chosen, sets), module)

    def load(self, model: nn.Module, weights: Weights | None = None) -> None:
        own = model.state_dict()
        weights = weights or self.find(own.keys())
        for key, value in weights.state.items():
            if isinstance(value, Tensor) and key in own and own[key].shape != value.shape:
                raise ValueError(
                    f"{self.path} does not fit the model: {key} has shape {list(value.shape)} "
                    f"there, and {list(own[key].shape)} in the model"
                )
        missing, unexpected = model.load_state_dict(dict(weights.state), strict=False)
        if weights.module is not None:  # whose constants are among its settings
            constants = dict(model.named_buffers(remove_duplicate=False))
            unexpected = [key for key in unexpected if key not in constants]
        unused = [key for key in (*unexpected, *weights.beside) if not key.endswith(_BATCH_COUNT)]
        if missing or any(_alters_a_layer(model, key) for key in unexpected):
            faults = [
                f"it {verb} {some(keys)}"
                for verb, keys in (("lacks", missing), ("also has", unexpected))
                if keys
            ]
            raise ValueError(f"{self.path} does not fit the model: {'; '.join(faults)}")
        if unused and not self._allow_unused:
            raise ValueError(
                f"the model has no place for {some(unused)}, in {self.path}. Build it as it was "
                "trained, or add --allow-unused-weights if those serve training alone"
            )
        if weights.module is not None:
            self.restored = restore_settings(model, weights.module, self.path)


def _alters_a_layer(model: nn.Module, key: str) -> bool:
    """Whether it is a further layer of a stack, or a bias that the model was built without."""
    module = model
    for part in key.split("."):
        child = dict(module._modules.items()).get(part)
        if child is None:
            return part.isdecimal() or part in module._parameters
        module = child
    return False


def expect_no_nan(model: nn.Module) -> None:
    spoilt = [
        name
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
        if tensor.is_floating_point() and not tensor.is_sparse and tensor.isnan().any()
    ]
    if spoilt:
        raise ValueError(f"the model has NaN in {some(spoilt)}: its training may have diverged")


def sha256_of_tensors(model: nn.Module) -> str:
    """Of the bytes of each tensor of the state dict, in its order."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        if isinstance(tensor, Tensor):
            plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            digest.update(plain.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
