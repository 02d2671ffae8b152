# docs/deployment.md says how to start this. It needs two passwords in .env, and an API key.

x-settings: &settings
  FACTPATCH_DATABASE_URL: postgresql://factpatch@postgres:5432/factpatch
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
  FACTPATCH_REDIS_URL: redis://:${REDIS_PASSWORD:?choose a password for Redis, of letters and digits}@redis:6379/0
  FACTPATCH_DATA_DIR: /data
  FACTPATCH_MODEL_ROOTS: /checkpoints

x-factpatch: &factpatch
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Any other setting, HF_TOKEN and AWS's variables go here.
  env_file:
    - path: .env
      required: false
  environment: *settings
  volumes:
    - data:/data
    - hub:/hub
    - ${CHECKPOINTS:-./checkpoints}:/checkpoints:ro

x-service: &service
  <<: *factpatch
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *service
  build:
    context: .
    target: worker
  environment:
    <<: *settings
    FACTPATCH_WORKER_HOST: 0.0.0.0
  deploy:
    replicas: ${CPU_WORKERS:-1}
  healthcheck:
    test: [CMD, factpatch, worker, --check]
    interval: 30s
    timeout: 20s
    start_period: 2m

x-gpu-worker: &gpu-worker
  <<: *worker
  profiles: [gpu]
  build:
    context: .
    target: worker
    args:
      TORCH_INDEX: https://pypi.org/simple
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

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
      interval: 5s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds only wake-ups, which the sweeper repeats.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?choose a password for Redis}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?choose a password for Redis}
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      retries: 30

  migrate:
    <<: *factpatch
    build:
      context: .
      target: gateway
    command: [migrate]
    depends_on:
      postgres:
        condition: service_healthy

  gateway:
    <<: *service
    build:
      context: .
      target: gateway
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    # It speaks plain HTTP, so other hosts should reach it through a proxy with TLS.
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
      interval: 10s
      timeout: 10s
      start_period: 30s

  interactive-worker:
    <<: *worker
    command: [worker, --lanes, interactive]

  batch-worker:
    <<: *worker
    command: [worker, --lanes, batch]

  interactive-gpu-worker:
    <<: *gpu-worker
    command: [worker, --lanes, interactive, --device, cuda]

  batch-gpu-worker:
    <<: *gpu-worker
    command: [worker, --lanes, batch, --device, cuda]

volumes:
  data:
  hub:
  postgres:
