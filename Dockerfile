# The builder's C library must be no newer than the runtime's: both are Debian 13.
ARG BUILDER_IMAGE=rust:1.95-slim-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILDER_IMAGE} AS build
# `guided` is scripts/build-release. Any other value is a profile of Cargo's.
ARG PROFILE=guided
ENV CARGO_INCREMENTAL=0
WORKDIR /weir

# OpenSSL does all TLS. The runtime image has the library, and the build needs its headers.
RUN test -e /usr/include/openssl/x509.h || { \
      apt-get update -qq && apt-get install -qq -y --no-install-recommends libssl-dev pkg-config; }

RUN [ "$PROFILE" != guided ] || { rustup component add llvm-tools \
      && apt-get update -qq && apt-get install -qq -y --no-install-recommends redis-server; }

# The dependencies alone, against empty sources, so that an edit to Weir reuses this layer. A guided build cannot:
# it compiles them anew for each profile.
# Cargo wants a file for each test and benchmark that the manifest names.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src tests benches && touch src/lib.rs \
    && echo 'fn main() {}' | tee build.rs > src/main.rs \
    && sed -n '/^\[\[test]]/,/^$/s|^name = "\(.*\)"|tests/\1.rs|p' Cargo.toml | xargs -r touch \
    && sed -n '/^\[\[bench]]/,/^$/s|^name = "\(.*\)"|benches/\1.rs|p' Cargo.toml | xargs -r touch \
    && { [ "$PROFILE" = guided ] || cargo build --locked --profile "$PROFILE"; }

COPY . .
# Copied files keep their times, which Cargo would take for older than the empty ones.
RUN touch build.rs src/lib.rs src/main.rs \
    && if [ "$PROFILE" = guided ]; then scripts/build-release; else cargo build --locked --profile "$PROFILE"; fi \
    && install -D "target/$(echo "$PROFILE" | sed 's/^dev$/debug/')/weir" /out/weir \
    && ln -s weir /out/ratelimit \
    && mkdir /weir-data

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Weir" \
      org.opencontainers.image.description="A global rate limit service for Envoy" \
      org.opencontainers.image.licenses="Apache-2.0"
# Deployments of envoyproxy/ratelimit run /bin/ratelimit.
COPY --from=build /out/ /bin/
COPY LICENSE /usr/share/doc/weir/LICENSE
# The embedded store keeps its state here. Mount a volume for it to outlive the container.
COPY --from=build --chown=65532:65532 /weir-data /weir-data
WORKDIR /
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8080 8081 6070
HEALTHCHECK --interval=5s --timeout=3s --start-period=10s CMD ["/bin/weir", "health"]
ENTRYPOINT ["/bin/weir"]
