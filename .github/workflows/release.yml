name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-latest, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --profile dist --out dist
      - name: Check that the binary searches, and pack it
        shell: bash
        env:
          TARGET: ${{ matrix.target }}
        run: |
          binary=toolsift
          if [ "$RUNNER_OS" = Windows ]; then binary=toolsift.exe; fi
          "target/$TARGET/dist/$binary" eval examples --fail-under ndcg@5=0.79
          mkdir archives
          tar -czf "archives/toolsift-$TARGET.tar.gz" LICENSE -C "target/$TARGET/dist" "$binary"
      - name: Check that the binary needs no Visual C++ runtime
        if: runner.os == 'Windows'
        shell: bash
        env:
          TARGET: ${{ matrix.target }}
        # The runner has that runtime, so starting the binary would prove nothing.
        run: if grep -aioE '(vcruntime|msvcp)140[_0-9]*\.dll' "target/$TARGET/dist/toolsift.exe"; then exit 1; fi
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
      - uses: actions/checkout@v4
        with:
          path: source
      - name: Pack the npm packages
        run: |
          binaries=()
          for pair in linux-x64=x86_64-unknown-linux-gnu linux-arm64=aarch64-unknown-linux-gnu \
            darwin-arm64=aarch64-apple-darwin darwin-x64=x86_64-apple-darwin win32-x64=x86_64-pc-windows-msvc; do
            mkdir "${pair%=*}"
            tar -xzf "archives/toolsift-${pair#*=}.tar.gz" -C "${pair%=*}"
            binaries+=("${pair%=*}=$(ls "${pair%=*}"/toolsift*)")
          done
          python3 source/npm/pack.py dist "${binaries[@]}"
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes archives/* dist/*
        env:
          GH_TOKEN: ${{ github.token }}

  # npm trusts this workflow by its file name, so it needs no token. CONTRIBUTING.md has the setup.
  npm:
    needs: publish
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    steps:
      # Trusted publishing needs npm 11.5.1 or later, which comes with this version.
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - run: gh release download "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --pattern '*.tgz'
        env:
          GH_TOKEN: ${{ github.token }}
      - name: Publish what npm does not have yet, the launcher last
        shell: bash
        run: |
          for package in toolsift-{linux,darwin,win32}-*.tgz toolsift-[0-9]*.tgz; do
            manifest=$(tar -xzOf "$package" package/package.json)
            name=$(jq -r .name <<<"$manifest")
            version=$(jq -r .version <<<"$manifest")
            if [ "$(npm view "$name@$version" version 2>/dev/null)" = "$version" ]; then continue; fi
            tag=latest
            if [[ $version == *-* ]]; then tag=next; fi
            npm publish "./$package" --tag "$tag"
          done
