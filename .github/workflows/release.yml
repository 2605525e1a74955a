name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        os: [macos-15, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 180
    env:
      MPSRUN_SETUP: wheel
    steps:
      - uses: actions/checkout@v4
      - run: scripts/build-wheel
      - run: scripts/check-wheel
        if: runner.os == 'Linux'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ runner.os }}
          path: dist/*.whl

  # On another machine, which has none of Homebrew's libraries from the build.
  try-on-macos:
    needs: build
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: wheel-macOS
          path: dist
      - run: scripts/check-wheel

  publish:
    needs: try-on-macos
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.whl
        env:
          GH_TOKEN: ${{ github.token }}
