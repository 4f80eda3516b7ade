name: release
on:
  push:
    tags: ["v*"]

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-latest, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out dist
      - name: Check that the binary searches, and pack it
        shell: bash
        env:
          TARGET: ${{ matrix.target }}
        run: |
          binary=toolsift
          if [ "$RUNNER_OS" = Windows ]; then binary=toolsift.exe; fi
          "target/$TARGET/release/$binary" eval examples --fail-under ndcg@5=0.79
          mkdir archives
          tar -czf "archives/toolsift-$TARGET.tar.gz" LICENSE -C "target/$TARGET/release" "$binary"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            dist
            archives

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes archives/* dist/*
        env:
          GH_TOKEN: ${{ github.token }}
