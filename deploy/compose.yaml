# In this directory, create etc/sluis.toml without a [database] table, and put its secrets in etc/secrets.
# Then run: POSTGRES_PASSWORD=… docker compose up --detach
services:
  sluis:
    build: { context: .., dockerfile: deploy/Containerfile }
    environment:
      SLUIS__DATABASE__URL: postgres://sluis@postgres/sluis
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["./etc:/etc/sluis:ro"]
    ports: ["127.0.0.1:8470:8470"]
    depends_on:
      postgres: { condition: service_healthy }
    restart: unless-stopped
    stop_grace_period: 60s # must exceed worker.shutdown_grace
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: sluis
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      PGDATA: /ledger/data
    volumes: ["ledger:/ledger"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sluis]
      interval: 5s
    restart: unless-stopped

volumes:
  ledger:
