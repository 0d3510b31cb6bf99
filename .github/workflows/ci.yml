name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUST_VERSION: "1.95"

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # .ci/run installs Debian's packages and makes network namespaces, as root.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          # .ci/releases builds earlier commits.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  macos-client:
    runs-on: macos-14
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal && rustup default "$RUST_VERSION"
      - run: cargo build --locked --release -p fleetmark-coordinator
      - name: Serve, and ask as a client
        timeout-minutes: 2
        run: |
          target/release/coordinator serve &
          until target/release/coordinator agents; do sleep 1; done
          kill $!
      - uses: actions/upload-artifact@v4
        with:
          name: coordinator-macos-arm64
          path: target/release/coordinator

  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal && rustup default "$RUST_VERSION"
      - run: pip install -r deploy/package/requirements.txt
      - run: deploy/package/build
      - run: sudo CI=true deploy/package/check target/package
      - name: Run the tarball on glibc 2.28
        run: |
          docker run --rm --volume "$PWD/target/package:/package:ro" rockylinux:8 sh -ec '
            tar -xzf /package/*.tar.gz -C /usr/local --strip-components 1
            agent --version
            coordinator run --agents 2 --bench tcp'
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/package/
