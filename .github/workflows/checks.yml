name: Checks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's packages, as root.
    container:
      image: python:3.11-bookworm
      options: --init # The tests of killed workers need a process that reaps orphans.
    timeout-minutes: 90
    env:
      # The runner has no GPU, and PyTorch's build for CUDA would fill its disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2 # It fetches the Windows Python that runs under Wine.
      - run: .ci/run
