# The daemon and its tools, for containerlab and other labs. Run `cargo build --release` first;
# `make images` does both.
ARG BASE=debian:trixie-slim
FROM $BASE

RUN apt-get update \
    && apt-get install --yes --no-install-recommends iproute2 iputils-ping \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && mkdir -p /etc/fabricbgpd /run/fabricbgpd
COPY target/release/fabricbgpd target/release/fabricctl /usr/local/bin/

CMD ["fabricbgpd", "--config", "/etc/fabricbgpd/fabricbgpd.yaml"]
