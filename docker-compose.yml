# POSTGRES_PASSWORD=... docker compose up --build
# The gateway is open until the first API key is made, so it is published on this machine's loopback only.

x-settings: &settings
  FACTPATCH_DATABASE_URL: postgresql://factpatch@postgres:5432/factpatch
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
  FACTPATCH_REDIS_URL: redis://redis:6379/0
  FACTPATCH_ARTIFACTS_URL: /data/artifacts
  FACTPATCH_MODEL_ROOTS: /checkpoints
  # Passed on if they are set.
  FACTPATCH_ENDPOINTS:
  FACTPATCH_EMBEDDING_MODEL:
  FACTPATCH_LOG_FORMAT:

x-factpatch: &factpatch
  build: .
  init: true
  environment: *settings
  volumes:
    - data:/data
    - ${CHECKPOINTS:-./checkpoints}:/checkpoints:ro

x-service: &service
  <<: *factpatch
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: factpatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, factpatch]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds only wake-ups, which the sweeper repeats.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  migrate:
    <<: *factpatch
    command: [migrate]
    depends_on:
      postgres:
        condition: service_healthy

  gateway:
    <<: *service
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    environment:
      <<: *settings
      FACTPATCH_ALLOW_UNAUTHENTICATED: "true"
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz').raise_for_status()"]
      interval: 10s

  interactive-worker:
    <<: *service
    command: [worker, --lanes, interactive]
    environment:
      <<: *settings
      FACTPATCH_WORKER_HOST: 0.0.0.0

  batch-worker:
    <<: *service
    command: [worker, --lanes, batch]

volumes:
  data:
  postgres:
