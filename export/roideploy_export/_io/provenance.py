"""Where a file came from, as its metadata records it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from roideploy._runtime.tensorrt.metadata import PROVENANCE_KEY

FORMAT_VERSION = 1
_KEYS = {"versions", "source", "changes", "weights", "exporter", "options", "check"}


def append_provenance(path: Path, facts: Mapping[str, Any]) -> None:
    """Protobuf merges messages that follow each other, so the bytes that were checked stay."""
    text = json.dumps({"format_version": FORMAT_VERSION, **facts})
    entry = onnx.StringStringEntryProto(key=PROVENANCE_KEY, value=text)
    with path.open("ab") as file:
        file.write(onnx.ModelProto(metadata_props=[entry]).SerializeToString())


def read_provenance(metadata: Mapping[str, str]) -> dict[str, Any] | None:
    if PROVENANCE_KEY not in metadata:
        return None
    try:
        facts = dict(json.loads(metadata[PROVENANCE_KEY]))
        is_later = facts["format_version"] > FORMAT_VERSION
        if not is_later and (missing := _KEYS - facts.keys()):
            raise ValueError(f"it lacks {min(missing)}")
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"the model's {PROVENANCE_KEY} metadata is damaged: {error}") from None
    if is_later:
        raise ValueError(
            f"the model's record has format version {facts['format_version']}, "
            f"but this roideploy reads up to {FORMAT_VERSION}; upgrade it"
        )
    return facts


def note_later_step(metadata: dict[str, str], step: str) -> None:
    """For a command that rewrites an exported file, of which the export's check then says less."""
    if (facts := read_provenance(metadata)) is not None:
        facts["later_steps"] = [*facts.get("later_steps", ()), step]
        metadata[PROVENANCE_KEY] = json.dumps(facts)
