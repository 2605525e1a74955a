# What scripts/setup installs into .deps/ on Linux, where micromamba, mamba or conda is present.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - libtorch=2.13.0=cpu*
  - pytorch=2.13.0=cpu*
  - torchvision=0.28.0=cpu*
  - numpy=2.5
  - pytest=9
  - pyyaml=6.0
  - pip
  - cli11=2.7.2
  - doctest=2.5.2
  - libzip=1.12.1
  - nlohmann_json=3.12.0
  - spdlog=1.17.0
  - gxx=14.4
  - ccache=4.14
  - cmake=4.4
  - ninja=1.13
