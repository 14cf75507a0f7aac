#!/usr/bin/env bash
# Makes the programs in $1/bin independent of the build environment. They take PyTorch's libraries
# from $1/torch-wheel, which a bundle links to the machine's own wheel, and the rest from $1/lib.
# $2 is the site-packages folder that they were built against.
set -euo pipefail

bundle=$(realpath "$1")
site=$2
# The build environment's binutils carry the target's name.
strip=$(command -v strip x86_64-conda-linux-gnu-strip | head -n 1 || true)
glibc='^(lib(c|m|mvec|dl|rt|pthread|util|resolv)\.so\.[0-9]+)$'

# Prints the name and path of each library that the programs load, other than the wheel's and
# glibc's. A library that is not found has the path "not".
others() {
  env -u LD_LIBRARY_PATH ldd "$bundle"/bin/* | awk '$2 == "=>" {print $1, $3}' | sort -u |
    while read -r name path; do
      [[ $name =~ $glibc || $path == */torch-wheel/* ]] || echo "$name $path"
    done
}

mkdir "$bundle/torch-wheel"
ln -s "$site"/{torch,nvidia} "$bundle/torch-wheel"
search=$(printf "\$ORIGIN/../torch-wheel/%s/lib:" torch nvidia/{cu13,cudnn,cusparselt,nccl,nvshmem})

# RPATH, unlike RUNPATH, also serves the libraries' own needs and outranks LD_LIBRARY_PATH. With
# nothing set in the environment, none of these libraries can reach a Python process.
for program in "$bundle"/bin/*; do
  "$strip" "$program"
  built=$(patchelf --print-rpath "$program" | tr : '\n' | grep -vF "$site" | paste -sd :)
  patchelf --force-rpath --set-rpath "$search$built" "$program"
done
others | while read -r name path; do
  if [[ $name == libicudata.* ]]; then
    # ICU's tables would be a fifth of the bundle, and serve only XML in archives and host names
    # outside ASCII. Given a blank header, ICU reports that it has no data.
    echo "const char icudt${name##*.}_dat[64] __attribute__((aligned(16))) = {0};" |
      gcc -x c -shared -nostdlib -Wl,-soname,"$name" -o "$bundle/lib/$name" -
    patchelf --remove-rpath "$bundle/lib/$name"
  elif [[ $path != not ]]; then
    "$strip" -o "$bundle/lib/$name" "$path"
  fi
done
for program in "$bundle"/bin/*; do
  patchelf --force-rpath --set-rpath "$search\$ORIGIN/../lib" "$program"
done

if others | grep -vF " $bundle/" >&2; then
  echo "The libraries above do not come from the bundle" >&2
  exit 1
fi
rm -r "$bundle/torch-wheel"
