import contextlib
import io
import sys
from types import SimpleNamespace
from unittest import mock

from roideploy_export._cli import main


def run(*arguments):
    """Runs the command in this process, which spares importing PyTorch each time."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("sys.path", list(sys.path)),
    ):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def succeeds(*arguments):
    result = run(*arguments)
    assert result.code == 0, result.err
    return result


def fails(*arguments):
    """The error, which is one or two plain lines."""
    result = run(*arguments)
    lines = [line for line in result.err.splitlines() if not line.startswith("roideploy: warning")]
    assert result.code != 0
    assert 1 <= len(lines) <= 2, result.err
    assert "Traceback" not in result.err
    return "\n".join(lines)
