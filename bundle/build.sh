#!/usr/bin/env bash
# Builds the programs against PyTorch's wheel and packs build/gpu-bundle.tar.xz.
# `make gpu-bundle` runs it; docs/gpu-bundle.md describes the result.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=$PWD/.env-wheel
build="build-wheel"
pip() { "$venv/bin/python" -m pip --quiet --disable-pip-version-check "$@"; }

[[ -x $venv/bin/python ]] || python3 -m venv "$venv"
if ! cmp --silent bundle/requirements.txt "$venv/requirements.txt"; then
  pip install --requirement bundle/requirements.txt
  cp bundle/requirements.txt "$venv/requirements.txt"
fi
installed=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
# The wheel also has headers of its own protobuf and oneDNN, which would hide ours. The build gets
# a view of it with only LibTorch's.
site=$PWD/$build/site-packages
mkdir -p "$site/torch/include"
ln -sft "$site" "$installed/nvidia"
ln -sft "$site/torch" "$installed/torch/lib"
ln -sft "$site/torch/include" "$installed"/torch/include/{ATen,c10,caffe2,torch}
make BUILD=$build CUDA=1 TORCH_WHEEL="$site" all unit-tests

wheels=$build/wheels
if ! cmp --silent bundle/wheels.txt $wheels/wheels.txt; then
  rm -rf $wheels
  pip download --no-deps --only-binary :all: --dest $wheels --requirement bundle/wheels.txt
  cp bundle/wheels.txt $wheels
fi

stage=$build/gpu-bundle
rm -rf $stage
mkdir -p $stage/{bin,lib,wheels} build
cp $build/bin/{fedflock,fedflock-worker} $build/tests/worker_test $stage/bin
cp -r $build/share $stage
cp $wheels/*.whl $stage/wheels
cp bundle/run.sh LICENSE pyproject.toml $stage
cp docs/gpu-bundle.md $stage/README.md
find bench bundle tests -name '*.py' -exec cp --parents -t $stage {} +
cp --parents examples/{*.yaml,gossip/*.yaml,tasks/*.yaml,mnist_5k.csv.gz} $stage
PATH=$venv/bin:$PATH bundle/add_libraries.sh $stage "$site"

archive=build/gpu-bundle.tar.xz
limit=$((40 << 20))
rm -f $archive
tar --create --directory $build --sort name --owner 0 --group 0 gpu-bundle |
  xz --threads 1 --x86 --lzma2=preset="${XZ_LEVEL:-9}" > $archive.part
size=$(stat --format %s $archive.part)
if ((size >= limit)); then
  echo "The bundle is $size bytes and must be under $limit; see $stage" >&2
  exit 1
fi
mv $archive.part $archive
echo "$archive: $(numfmt --to iec-i --format %.1f --suffix B "$size")"
