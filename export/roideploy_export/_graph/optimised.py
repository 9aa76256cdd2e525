"""A graph as ONNX Runtime rewrites it."""

from pathlib import Path
from typing import Any

from roideploy._runtime.session import session_options


def options_that_save(path: Path) -> Any:
    """A session with these writes its graph to `path`, and its weights beside that."""
    options = session_options(optimized_model_filepath=str(path))
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{path.name}.data"
    )
    return options
