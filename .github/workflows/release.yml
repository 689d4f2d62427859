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
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, container: "rust:1.100-bookworm" }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, container: "rust:1.100-bookworm" }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    # Debian 12's C library is older than the runner's, so the binary runs on more systems.
    container: ${{ matrix.container }}
    env:
      ARCHIVE: ostler-${{ github.ref_name }}-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: runner.os == 'macOS'
        run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - name: Build
        run: |
          SOURCE_DATE_EPOCH=$(git -c safe.directory="$PWD" log -1 --format=%ct)
          export SOURCE_DATE_EPOCH
          cargo build --release --locked --package ostler
      - name: Try the binary
        run: |
          test "$(target/release/ostler --version)" = "ostler ${GITHUB_REF_NAME#v}"
          scripts/try-binary target/release/ostler
      - name: Pack
        run: |
          mkdir "$ARCHIVE"
          cp target/release/ostler LICENSE README.md "$ARCHIVE"
          target/release/ostler man > "$ARCHIVE/ostler.1"
          tar -czf "$ARCHIVE.tar.gz" "$ARCHIVE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: "*.tar.gz"
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag \
            --notes "See CHANGELOG.md for what is new, and how to upgrade." ./*.tar.gz SHA256SUMS
