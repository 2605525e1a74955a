# What scripts/lint installs into .lint/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - actionlint=1.7.12
  - clang=22.1.0
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - cmake=4.4  # Debian's leaves NOLINT out of the batches that it writes.
  - compiler-rt=22.1.0
  - llvm-tools=22.1.0
  - mypy=1.20.0
  - ruff=0.16.9
  - shellcheck=0.11.0
