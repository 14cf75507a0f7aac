#!/usr/bin/env bash
# Creates the conda environment that the file $2 pins, in the folder $1.
set -euo pipefail

prefix=$1
file=$2
root=$(cd "$(dirname "$0")/.." && pwd)
micromamba_version=2.3.3-0

case $(uname -m) in
  x86_64) platform=linux-64 blas=mkl ;;
  aarch64) platform=linux-aarch64 blas=generic ;;
  *) echo "fedflock builds on x86_64 and aarch64 Linux; this is $(uname -m)" >&2 && exit 1 ;;
esac

installer=$(command -v micromamba mamba conda "$root/.tools/micromamba" | head -n 1 || true)
if [[ -z $installer ]]; then
  installer=$root/.tools/micromamba
  releases=https://github.com/mamba-org/micromamba-releases/releases/download
  curl --fail --location --create-dirs --output "$installer.part" \
    "$releases/$micromamba_version/micromamba-$platform"
  chmod +x "$installer.part"
  mv "$installer.part" "$installer"
fi

mapfile -t packages < <(sed -n "/^dependencies:/,\${s/_mkl/_$blas/;s/^  - //p}" "$file")
action=create
[[ -d $prefix/conda-meta ]] && action=install
echo "Setting up $prefix; the first time takes a few minutes" >&2
# The override lets CUDA's packages install on a machine that has no GPU.
CONDA_OVERRIDE_CUDA=13.0 "$installer" "$action" --yes --prefix "$prefix" --override-channels \
  --channel conda-forge "${packages[@]}" > "$prefix.log" || { cat "$prefix.log" >&2 && exit 1; }
rm "$prefix.log"
