services:
  main:
    depends_on:
      traces:
        condition: service_healthy

  traces:
    build: ./traces
    init: true
    healthcheck:
      test: ["CMD", "bash", "-c", ": </dev/tcp/127.0.0.1/8000"]
      interval: 500ms
      retries: 60
