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
  - pyyaml=6.0
  - pip
  - cli11=2.7.2
  - doctest=2.5.2
  - fast_float=8.1
  - libexif=0.6.26
  - libjpeg-turbo=3.2
  - libpng=1.6
  - libsndfile=1.2.2
  - libzip=1.12.1
  - soxr=0.1.3
  - xxhash=0.8.3
  - parallel
  - nlohmann_json=3.12.0
  - spdlog=1.17.0
  - gxx=14.4
  - ccache=4.14
  - cmake=4.4
  - ninja=1.13
