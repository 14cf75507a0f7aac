# What a CUDA build adds to environment.yml. `make CUDA=1` creates it in .env-cuda/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.0=cuda130_mkl*
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - nccl
  # LibTorch's CUDA headers include theirs.
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
