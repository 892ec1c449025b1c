FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends python3 python3-pytest \
 && rm -rf /var/lib/apt/lists/*
RUN apt-get update \
 && apt-get install --yes --no-install-recommends sqlite3 \
 && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home agent && install -d -o agent -g agent /app
WORKDIR /app
COPY --chown=agent:agent app/ ./
