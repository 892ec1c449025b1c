FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends python3 python3-pytest \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /srv
COPY make_traces.py server.py ./
RUN python3 make_traces.py
USER nobody
CMD ["python3", "server.py"]
