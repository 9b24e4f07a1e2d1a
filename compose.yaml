# Untested: this file has not been run. See docs/cluster.md.
#
#   TIDEMILL_PASSWORD=... POSTGRES_PASSWORD=... docker compose up --scale worker=2
#
# Every node is alike. `node` is the one whose ports are published, on this machine's loopback only.
x-node: &node
  build: .
  init: true
  restart: unless-stopped
  environment:
    TIDEMILL_STORE: postgresql://tidemill@postgres/tidemill
    TIDEMILL_PASSWORD: ${TIDEMILL_PASSWORD:?choose a password for Administrator}
    TIDEMILL_ALLOW_PLAINTEXT: "1"
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:15
    command: [postgres, -c, max_connections=200, -c, shared_buffers=512MB, -c, max_wal_size=4GB]
    restart: unless-stopped
    environment:
      POSTGRES_USER: tidemill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tidemill]
      interval: 2s
      retries: 30

  node:
    <<: *node
    ports:
      - 127.0.0.1:8091-8093:8091-8093
      - 127.0.0.1:8096:8096
      - 127.0.0.1:9200:9200
      - 127.0.0.1:11210:11210

  worker: *node

volumes:
  postgres:
