# The CPU build as a conda package. A test keeps its pins those of environment.yml.
package:
  name: fedflock
  version: 0.1.0

source:
  path: ..

build:
  script:
    - cmake -S . -B build -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release
      -DCMAKE_PREFIX_PATH="$PREFIX;$BUILD_PREFIX" -DFEDFLOCK_INSTALL_LIBRARIES=OFF
    - cmake --build build --parallel "$CPU_COUNT"
    - cmake --install build

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake 4.4.*
    - ninja 1.*
    # Files of theirs go into the package: plotly.js and the demo's images.
    - python 3.12.*
    - plotly 7.*
    - mlxtend 0.24.*
  host:
    - libtorch 2.10.0.* cpu_mkl*
    - libgrpc 1.78.*
    - prometheus-cpp 1.3.*
    - libarrow 24.*
    - libparquet 24.*
    - hdf5 2.1.*
    - rapidjson 1.1.*
    - libpng 1.6.*
    - libjpeg-turbo 3.*
    - libarchive 3.8.*
    - libutf8proc 2.*
    - libcurl 8.*
    - openssl 3.*
    - libsqlite 3.*
    - onednn 3.13.* threadpool*
    - libhwy 1.4.*
    - cli11 2.7.*
    - yaml-cpp 0.8.*
    - nlohmann_json 3.12.*
    - cpp-httplib 0.43.*
    - inja 3.5.*
    - gtest 1.18.*
    # libgrpc decides their versions. They are linked directly, so the package must pin them.
    - libabseil
    - libprotobuf
  run:
    # Other builds of these lack what the programs link.
    - libtorch 2.10.0.* cpu_mkl*
    - onednn 3.13.* threadpool*
  ignore_run_exports:
    from_package: [gtest]

tests:
  - script:
      - fedflock demo --set rounds=2

about:
  summary: A fast, repeatable simulator of federated and gossip learning
  license: Apache-2.0
  license_file: LICENSE
