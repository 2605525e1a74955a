name: mpsrun test
description: Runs a suite of TorchScript models on the runner's GPU, against the CPU.

inputs:
  suite:
    description: A suite file, or a folder of models.
    required: true
  device:
    description: auto, mps, cpu or mps-emulated. Empty leaves it to the suite.
    default: ""
  allow-emulator:
    description: Whether the emulator stands in where the runner's GPU is not usable.
    default: "false"
  junit:
    description: Where to write JUnit XML.
    default: mpsrun-junit.xml

runs:
  using: composite
  steps:
    - id: source
      shell: bash
      run: echo "hash=$(cd "$GITHUB_ACTION_PATH" && find app lib scripts -type f ! -name '*.pyc' | sort | xargs cat | cksum | tr ' ' -)" >>"$GITHUB_OUTPUT"
    - uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/mpsrun-ccache
        key: mpsrun-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.hash }}
    - shell: bash
      env:
        CCACHE_DIR: ${{ runner.temp }}/mpsrun-ccache
      run: '"$GITHUB_ACTION_PATH/scripts/build" mpsrun'
    - shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        DEVICE: ${{ inputs.device }}
        ALLOW_EMULATOR: ${{ inputs.allow-emulator }}
        JUNIT: ${{ inputs.junit }}
      run: |
        flags=(--junit "$JUNIT" --markdown "$GITHUB_STEP_SUMMARY")
        if [ -n "$DEVICE" ]; then flags+=(--device "$DEVICE"); fi
        if [ "$ALLOW_EMULATOR" = true ]; then flags+=(--allow-emulator); fi
        "$GITHUB_ACTION_PATH/build/bin/mpsrun" test "${flags[@]}" -- "$SUITE"
