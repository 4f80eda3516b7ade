# POSTGRES_PASSWORD=… TEAM_TOKEN=… docker compose up
x-replica: &replica
  build: ../..
  command: [serve, --config, /etc/toolsift.json, --http, "0.0.0.0:8080", --log-json]
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    TEAM_TOKEN: ${TEAM_TOKEN:?choose a token}
  volumes: ["./toolsift.json:/etc/toolsift.json:ro"]
  depends_on:
    database: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 30s

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: toolsift
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, toolsift]
      interval: 2s
      retries: 30
  replica-1: *replica
  replica-2: *replica
  replica-3: *replica
  balancer:
    image: nginx:stable
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on: [replica-1, replica-2, replica-3]

volumes:
  database:
