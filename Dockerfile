# Ostler alone. Build the image of your agents FROM this one: see docs/kubernetes.md.
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package ostler

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 ostler \
    && useradd --uid 10001 --gid 10001 --create-home ostler \
    && install --directory --owner ostler --group ostler /var/lib/ostler
COPY --from=build /source/target/release/ostler /usr/local/bin/ostler
ENV OSTLER_STATE_DIR=/var/lib/ostler/state
USER 10001:10001
WORKDIR /home/ostler
HEALTHCHECK CMD ["ostler", "daemon", "ready"]
CMD ["ostler", "daemon", "run"]
