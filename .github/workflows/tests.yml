name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14", "3.14t", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install the programs that the tests run
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          grep -v '^#' .ci/apt-packages.txt | xargs sudo apt-get install -y -qq --no-install-recommends
      - run: python -m pip install -e ".[test]"
      - run: pytest

  checks:
    strategy:
      fail-fast: false
      matrix:
        step: [lint, package, sanitizers]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run ${{ matrix.step }}
