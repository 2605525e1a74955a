name: mpsrun test
description: Runs a suite of PyTorch models on the runner's GPU, against the CPU.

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
    - id: wheel
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        REPOSITORY: ${{ github.action_repository }}
        TAG: ${{ github.action_ref }}
      run: |
        if "$GITHUB_ACTION_PATH/scripts/install-release" "$REPOSITORY" "$TAG" "$RUNNER_TEMP/mpsrun"; then
          echo "program=$RUNNER_TEMP/mpsrun/bin/mpsrun" >>"$GITHUB_OUTPUT"
        fi
    - id: source
      if: ${{ !steps.wheel.outputs.program }}
      shell: bash
      run: echo "hash=$(cd "$GITHUB_ACTION_PATH" && find app lib scripts -type f ! -name '*.pyc' | sort | xargs cat | cksum | tr ' ' -)" >>"$GITHUB_OUTPUT"
    - if: ${{ !steps.wheel.outputs.program }}
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/mpsrun-ccache
        key: mpsrun-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.hash }}
    - if: ${{ !steps.wheel.outputs.program }}
      shell: bash
      env:
        CCACHE_DIR: ${{ runner.temp }}/mpsrun-ccache
      run: '"$GITHUB_ACTION_PATH/scripts/build" mpsrun'
    - shell: bash
      env:
        PROGRAM: ${{ steps.wheel.outputs.program }}
        SUITE: ${{ inputs.suite }}
        DEVICE: ${{ inputs.device }}
        ALLOW_EMULATOR: ${{ inputs.allow-emulator }}
        JUNIT: ${{ inputs.junit }}
      run: |
        flags=(--junit "$JUNIT" --markdown "$GITHUB_STEP_SUMMARY")
        if [ -n "$DEVICE" ]; then flags+=(--device "$DEVICE"); fi
        if [ "$ALLOW_EMULATOR" = true ]; then flags+=(--allow-emulator); fi
        "${PROGRAM:-$GITHUB_ACTION_PATH/build/bin/mpsrun}" test "${flags[@]}" -- "$SUITE"
