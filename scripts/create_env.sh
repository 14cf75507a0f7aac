#!/usr/bin/env bash
# Creates the pinned environment of environment.yml in the folder $1; $2 is 1 for CUDA.
set -euo pipefail

prefix=$1
cuda=$2
root=$(cd "$(dirname "$0")/.." && pwd)
micromamba_version=2.3.3-0

case $(uname -m) in
  x86_64) platform=linux-64 cpu_build='cpu_mkl*' ;;
  aarch64) platform=linux-aarch64 cpu_build='cpu_generic*' ;;
  *) echo "fedflock builds on x86_64 and aarch64 Linux; this is $(uname -m)" >&2 && exit 1 ;;
esac

torch=("pytorch=2.10.0=$cpu_build")
if [[ $cuda == 1 ]]; then
  # LibTorch's CUDA headers include those of the three maths libraries.
  torch=('pytorch=2.10.0=cuda130*' cuda-version=13.0 cuda-nvcc cuda-cudart-dev nccl
    libcublas-dev libcusparse-dev libcusolver-dev)
  # Lets the packages install on a machine that builds for a GPU but has none.
  export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-13.0}
fi

installer=$(command -v micromamba mamba conda "$root/.tools/micromamba" | head -n 1 || true)
if [[ -z $installer ]]; then
  installer=$root/.tools/micromamba
  releases=https://github.com/mamba-org/micromamba-releases/releases/download
  curl --fail --location --create-dirs --output "$installer.part" \
    "$releases/$micromamba_version/micromamba-$platform"
  chmod +x "$installer.part"
  mv "$installer.part" "$installer"
fi

mapfile -t packages < <(sed -n '/^dependencies:/,$s/^  - //p' "$root/environment.yml")
action=create
[[ -d $prefix/conda-meta ]] && action=install
echo "Setting up $prefix" >&2
"$installer" "$action" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
  "${packages[@]}" "${torch[@]}"
