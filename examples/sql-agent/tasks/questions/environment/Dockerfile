FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl jq sqlite3 \
 && rm -rf /var/lib/apt/lists/*
COPY shop.sql /tmp/
RUN mkdir /data && sqlite3 /data/shop.db < /tmp/shop.sql && rm /tmp/shop.sql && useradd agent
WORKDIR /data
