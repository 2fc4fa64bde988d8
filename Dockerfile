# `cargo xtask dist` makes the same image without a container engine.
FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN cargo rustc --locked --release --package cgwarden --bin cgwarden -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /source/target/release/cgwarden /bin/cgwarden
ENV PATH=/bin
ENTRYPOINT ["/bin/cgwarden"]
CMD ["daemon"]
