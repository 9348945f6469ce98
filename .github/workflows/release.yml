name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  # Each architecture builds and tests on its own hardware, since Rust is too slow under emulation.
  build:
    needs: ci
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: amd64 }
          - { runner: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/rust
      - name: Check that the tag is the crate's version
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid | sed 's/.*[@#]//')"
      - name: Build the image
        run: |
          export WEIR_IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          echo "WEIR_IMAGE=$WEIR_IMAGE" >>"$GITHUB_ENV"
          scripts/build-image --pull \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Test the image
        run: PUBLIC_IMAGES=1 scripts/test-docker
      - name: Pack the image's binary
        run: |
          docker cp "$(docker create "$WEIR_IMAGE"):/bin/weir" weir
          tar -czf "weir-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" weir LICENSE README.md CHANGELOG.md
      - uses: actions/upload-artifact@v4
        with:
          name: weir-${{ matrix.arch }}
          path: weir-*.tar.gz
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$WEIR_IMAGE"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - name: Join the images under one tag
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - uses: actions/download-artifact@v5
        with: { pattern: "weir-*", merge-multiple: true }
      - name: Create the release
        run: |
          sha256sum weir-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "Weir ${GITHUB_REF_NAME#v}" \
            --notes "CHANGELOG.md lists the changes." weir-*.tar.gz SHA256SUMS
