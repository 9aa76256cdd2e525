"""Sessions on a CPU for looking into a graph, which hold little memory between their runs."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx_ir as ir

from roideploy._core.platform import trim_heap
from roideploy._runtime.runner import Runner, open_model
from roideploy._runtime.session import CPU, session_options
from roideploy_export._graph.model_file import load_model, save_model
from roideploy_export._graph.nodes import has_halves
from roideploy_export._graph.rounding import round_halves
from roideploy_export._io.files import StrPath, temporary_folder

Change = Callable[[ir.Model], None]


def frugal_options() -> Any:
    """By default a session keeps all the memory that its largest run needed."""
    return session_options(enable_mem_pattern=False, enable_cpu_mem_arena=False)


def options_that_save(path: Path) -> Any:
    """A session with these writes its optimised graph to `path`, and its weights beside that."""
    options = session_options(optimized_model_filepath=str(path))
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{path.name}.data"
    )
    return options


def release_unused_memory() -> None:
    """It would otherwise add to the next peak."""
    gc.collect()  # a graph refers to itself, so its weights stay until this
    trim_heap()


def open_graph(model: ir.Model, options: Any) -> Runner:
    with temporary_folder() as folder:
        save_model(model, path := Path(folder, "copy.onnx"), external=True)
        return open_model(path, [CPU], options=options)


def open_as_declared(path: StrPath, *changes: Change) -> Runner:
    """The file with those changes, and with each of its float16 values rounded."""
    model = load_model(path)
    is_half = has_halves(model)
    if not changes:
        written = open_model(path, [CPU], options=frugal_options())  # it must load as it is, too
        if not is_half:
            return written
        del written
    for change in changes:
        change(model)
    if is_half:
        round_halves(model)
    return open_graph(model, frugal_options())
