# The gateway behind TLS, with Postgres, a collector and Prometheus. See docs/deployment.md.
name: jangate

services:
  gateway:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than server.drain_timeout, so that the gateway exits before it is killed.
    stop_grace_period: 65s
    # Compose stops a service before those that it depends on, and a drain needs all of these.
    depends_on: [proxy, collector, postgres]
    environment:
      JANGATE_SERVER__PUBLIC_URL: https://${DOMAIN:-localhost}
      JANGATE_SERVER__ALLOWED_ORIGINS: ${ALLOWED_ORIGINS:-}
      JANGATE_SERVER__ADMIN_LISTEN: 0.0.0.0:9787
      JANGATE_STORE__URL_FILE: /run/store/url
      JANGATE_PROFILES__DEFAULT__MODEL: ${MODEL:-demo/echo}
      JANGATE_LOG__FORMAT: json
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    networks: [default, store]
    volumes:
      - data:/var/lib/jangate
      - store-secrets:/run/store:ro

  postgres:
    image: docker.io/library/postgres:17
    user: postgres
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 90s
    depends_on:
      store-secrets: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: jangate
      POSTGRES_DB: jangate
      POSTGRES_PASSWORD_FILE: /run/store/password
    networks: [store]
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    volumes:
      - postgres:/var/lib/postgresql/data
      - store-secrets:/run/store:ro

  # Makes Postgres's password once, writes the gateway's address for it, and exits.
  store-secrets:
    image: docker.io/library/postgres:17
    entrypoint:
      - sh
      - -ec
      - |
        cd /run/store
        [ -s password ] || od -An -N24 -tx1 -w24 /dev/urandom | tr -d ' ' >password
        printf '%s\n' "$${STORE_URL:-postgres://jangate:$$(cat password)@postgres/jangate?sslmode=disable}" >url
    read_only: true
    cap_drop: [ALL]
    network_mode: none
    environment:
      STORE_URL: ${STORE_URL:-}
    volumes:
      - store-secrets:/run/store

  proxy:
    image: docker.io/library/caddy:2
    restart: unless-stopped
    environment:
      DOMAIN: ${DOMAIN:-localhost}
    ports: ["80:80", "443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data

  collector:
    image: docker.io/otel/opentelemetry-collector:0.128.0
    restart: unless-stopped
    volumes:
      - ./collector.yaml:/etc/otelcol/config.yaml:ro

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - metrics:/prometheus

networks:
  store: {internal: true}

volumes:
  data:
  postgres:
  store-secrets:
  certificates:
  metrics:
