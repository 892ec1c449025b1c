FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends dnsmasq-base haproxy nftables \
    && rm -rf /var/lib/apt/lists/*
