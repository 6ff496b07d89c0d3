# Everything that building, testing and linting need. tools/env.sh creates it on first use.
name: neutron-forge
channels: [conda-forge, nodefaults]
dependencies:
  - bazel=7.7.1
  - gxx=14.4.0
  - sysroot_linux-64=2.28
  - lld=21
  - pkg-config=0.29.2
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libprotobuf-static=6.33.5
  - libboost-headers=1.91.0
  - spdlog=1.17.0
  - prometheus-cpp=1.3.0
  - gtest=1.17.0
  - gmock=1.17.0
  - flatbuffers=25.12.19
  - benchmark=1.9.5
  - openssl=3.6
  - libopenssl-static=3.6
  - zlib=1.3.2
  - zstd=1.5.7
  - cli11=2.7.2
  - miniz=3.1.1
  - bzip2=1.0.8
  - libdeflate=1.25
  - simdjson=4.6.11
  - libhwy=1.4.0
  - onnx=1.21.0  # For its schema.
  - libseccomp=2.6.0
  - python=3.12
  - patchelf=0.19.2
  - valkey-server=9.1.0
  - buf=1.66.0
  - buildifier=8.5.1
  - clang-tools=22.1.0
  - clang-22=22.1.0  # clang-tidy's built-in headers (stddef.h)
  - compiler-rt=22.1.0  # libFuzzer and the sanitizers, for clang
