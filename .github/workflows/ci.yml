name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
      - run: scripts/check-packages

  macos-emulator:
    runs-on: macos-15
    timeout-minutes: 90
    env:
      MPSRUN_NO_GPU: "1"
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
      - uses: ./
        with:
          suite: models/suite.json
          device: mps-emulated
      - run: scripts/check-packages

  # Hosted Macs have reported GPUs that do not work, so this job does not block.
  macos-gpu:
    runs-on: macos-15
    timeout-minutes: 90
    continue-on-error: true
    steps:
      - uses: actions/checkout@v4
      - run: scripts/build
      - run: build/bin/mpsrun doctor --device mps
      - run: scripts/test
        env:
          MPSRUN_TEST_DEVICE: mps
      - run: build/bin/mpsrun doctor --device mps --self-test
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: self-test
          path: mpsrun-self-test.json
