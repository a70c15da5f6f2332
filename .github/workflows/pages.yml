name: Site

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # The runner has no GPU, and PyTorch's build for CUDA would fill its disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      BENCHBOOK_MACHINE: GitHub runner
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install nox
      - run: nox -s docs
      - uses: actions/upload-pages-artifact@v3
        with:
          path: docs/_build/html

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
