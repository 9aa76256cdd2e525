#!/usr/bin/env bash
# make_venv.sh PYTHON makes .venv. The pinned packages are for Python 3.11, Triton needs its shared
# library, and torch.compile its headers. The tests spend most of their time in Python itself, which
# pyenv builds without its optimisations. If PYTHON is not such a one, conda-forge's is installed.
set -euo pipefail
python=$1
IS_COMPLETE='
import os, sys, sysconfig
library = os.path.join(sysconfig.get_config_var("LIBDIR"), "libpython3.11.so.1.0")
header = os.path.join(sysconfig.get_path("include"), "Python.h")
has_files = os.path.exists(library) and os.path.exists(header)
is_optimised = "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS")
print(sys.version_info[:2] == (3, 11) and has_files and is_optimised)
'
is_complete=$("$python" -c "$IS_COMPLETE")
if [ "$is_complete" != True ]; then
  echo "$python is not an optimised Python 3.11 with headers and a shared library, so .venv gets conda-forge's."
  "$python" -m venv .venv/bootstrap
  .venv/bootstrap/bin/python -m pip install --quiet --constraint requirements-build.txt py-rattler
  .venv/bootstrap/bin/python tests/environments.py python .venv/python
  rm -r .venv/bootstrap
  python=.venv/python/bin/python
fi
"$python" -m venv .venv
