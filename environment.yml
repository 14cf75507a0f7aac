# The environment that builds, tests and lints fedflock. `make` creates it in .env/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx=16
  - cmake=4.4
  - ninja=1
  - ccache=4
  # Libraries
  # The latest with a CUDA build on conda-forge. Its Abseil and protobuf decide gRPC and Arrow.
  - pytorch=2.10.0=cpu_mkl*
  - libgrpc=1.78
  - prometheus-cpp=1.3
  - libarrow=24
  - libparquet=24
  - libutf8proc=2
  - hdf5=2.1
  - rapidjson=1.1
  - libpng=1.6
  - libjpeg-turbo=3
  - libarchive=3.8
  - libcurl=8
  - openssl=3
  - libsqlite=3
  - onednn=3.13=threadpool*
  - libhwy=1.4
  - cli11=2.7
  - yaml-cpp=0.8
  - nlohmann_json=3.12
  - cpp-httplib=0.43
  - inja=3.5
  # For its plotly.js, which reports embed.
  - plotly=7
  # Tests, and the demo's images
  - gtest=1.18
  - python=3.12
  - pytest=9.1
  - pytest-xdist=3
  - h5py=3
  - pyarrow-core=24
  - pillow=12
  - pyyaml=6
  - protobuf=6
  - grpcio=1.78
  - pandas=3
  - tqdm=4
  - safetensors=0.8
  - scikit-learn=1
  - scipy=1
  - mlxtend=0.24
  - playwright-python=1.58
  - tensorboard=2.20
  # Linters
  - clang-tools=22
  - clang-22
  - compiler-rt=22
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
