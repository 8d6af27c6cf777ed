FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package annals

FROM debian:bookworm-slim
# For connections to other servers.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN useradd --system --uid 2113 annals && install --directory --owner annals --mode 0700 /var/lib/annals
COPY --from=build /source/target/release/annals /usr/local/bin/annals
USER 2113
VOLUME /var/lib/annals
EXPOSE 2113
ENV ANNALS_DATA=/var/lib/annals ANNALS_LISTEN=0.0.0.0:2113
ENTRYPOINT ["annals"]
CMD ["serve", "--tls"]
