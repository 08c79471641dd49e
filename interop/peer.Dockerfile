# Another daemon, from its Debian package. Nothing starts by itself.
ARG BASE
FROM $BASE

ARG PACKAGE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        iproute2 iputils-ping "$PACKAGE" \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

CMD ["sleep", "infinity"]
