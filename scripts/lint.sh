#!/usr/bin/env bash
# Runs every linter. $1 is the build folder. Any further arguments are the files that clang-tidy,
# the slow one, is limited to; a header stands for the source of the same name.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$1
shift
tracked() { git ls-files --cached --others --exclude-standard "$@"; }

tracked '*.cc' '*.h' '*.cuh' | xargs clang-format --dry-run --Werror
ruff check --quiet
ruff format --check --quiet
mypy
tracked '*.sh' .ci/run | xargs shellcheck

(($# > 0)) || mapfile -t all < <(tracked '*.cc')
sources=()
for file in "$@" "${all[@]}"; do
  source=${file%.*}.cc
  # Files that this build does not compile, such as CUDA's, are linted with the build that does.
  if grep -q "\"file\": \".*/$source\"" "$build/compile_commands.json"; then sources+=("$source"); fi
done
((${#sources[@]} > 0)) || exit 0
# Clang cannot read GCC's precompiled headers, and without them it also finds missing includes.
mkdir -p "$build/tidy"
sed -E 's/ -include [^ ]*cmake_pch[^ ]*| -fpch-preprocess//g' "$build/compile_commands.json" \
  > "$build/tidy/compile_commands.json"
# One instruction set is enough for reading Highway's kernels. GCC finds the environment's
# headers by itself, so the build's commands do not name them.
printf '%s\n' "${sources[@]}" | sort -u |
  xargs -P "$(nproc)" -n 1 clang-tidy -p "$build/tidy" --quiet \
    --extra-arg=-DHWY_COMPILE_ONLY_STATIC --extra-arg="-idirafter$PWD/.env/include"
