#!/usr/bin/env bash
# Installs the peers in an environment of their own, then runs the benchmark. See --help.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.env-bench
requirements=$root/bench/requirements.txt
installed=$venv/requirements.txt

if ! cmp --silent "$requirements" "$installed"; then
  echo "Setting up $venv" >&2
  # `make` puts the project's environment, CPU or CUDA, first on PATH.
  python=$root/.env/bin/python
  [[ -x $python ]] || python=python3
  "$python" -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --requirement "$requirements"
  cp "$requirements" "$installed"
fi

# PyTorch's wheel comes with CUDA; JAX's support for it is a large download of its own.
if [[ " $* " =~ " --device"[\ =]"cuda " && " $* " != *" --rehearse "* ]]; then
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --requirement "$requirements" "jax[cuda13]"
fi

export FEDFLOCK_BIN=${FEDFLOCK_BIN:-$root/build/bin/fedflock}
PYTHONPATH=$root exec "$venv/bin/python" -P -m bench "$@"
