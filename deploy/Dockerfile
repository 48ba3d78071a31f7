# From the repository's root:
#   docker build -f deploy/Dockerfile -t jangate .
#   docker build -f deploy/Dockerfile -t jangate:shell --target shell .

ARG RUST=docker.io/library/rust:1.95-bookworm
ARG DEBIAN=docker.io/library/debian:bookworm-slim
# `prebuilt` takes dist/jangate, which deploy/release makes, instead of compiling.
ARG BINARY=compiled

FROM ${RUST} AS compiled
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package jangate && cp target/release/jangate /jangate

FROM ${DEBIAN} AS prebuilt
COPY dist/jangate /jangate

FROM ${BINARY} AS binary

FROM ${DEBIAN} AS base
RUN if [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then \
      apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists; \
    fi \
 && groupadd --gid 65532 jangate \
 && useradd --uid 65532 --gid 65532 --home-dir /var/lib/jangate --no-log-init jangate \
 && install -d -o jangate -g jangate -m 700 /var/lib/jangate

# Only the binary, the libraries that it links, root certificates and its user.
FROM base AS files
COPY --from=binary /jangate /usr/local/bin/jangate
RUN mkdir -p /files/proc /files/dev /files/var/lib \
 && cp --parents --dereference /usr/local/bin/jangate /etc/ssl/certs/ca-certificates.crt /etc/passwd /etc/group \
      $(ldd /usr/local/bin/jangate | grep -o '/[^ ]*') /files \
 && cp -a /var/lib/jangate /files/var/lib/

# With a shell, bubblewrap and the programs that an agent's commands most often need.
FROM base AS shell
# More of Debian's packages, such as "npm pandoc".
ARG PACKAGES=""
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends bubblewrap \
      curl file gcc git jq libc6-dev make nodejs procps python3 python3-venv unzip xz-utils zip ${PACKAGES} \
 && rm -rf /var/lib/apt/lists /var/cache/apt/archives/*.deb
COPY --from=binary /jangate /usr/local/bin/jangate
ENV JANGATE_SERVER__LISTEN=0.0.0.0:8787 JANGATE_SERVER__DATA_DIR=/var/lib/jangate PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
VOLUME /var/lib/jangate
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=5s CMD ["jangate", "health"]
ENTRYPOINT ["jangate"]
CMD ["serve"]

FROM scratch AS minimal
COPY --from=files /files/ /
ENV JANGATE_SERVER__LISTEN=0.0.0.0:8787 JANGATE_SERVER__DATA_DIR=/var/lib/jangate PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
VOLUME /var/lib/jangate
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=5s CMD ["jangate", "health"]
ENTRYPOINT ["jangate"]
CMD ["serve"]
