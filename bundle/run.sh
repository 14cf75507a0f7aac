#!/usr/bin/env bash
# Runs the bundle's GPU tests and benchmark with this machine's PyTorch. See --help.
set -euo pipefail

root=$(cd "$(dirname "$0")" && pwd)
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec python3 -P -m bundle "$@"
