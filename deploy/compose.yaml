# A marketplace on one machine. Run ./make-secrets.sh first; docs/production.md has the rest.
name: piecework

services:
  postgres:
    image: pgvector/pgvector:pg18
    command:
      - --shared_buffers=1GB
      - --max_wal_size=4GB
      - --checkpoint_timeout=15min
      - --wal_compression=lz4
      - --default_toast_compression=lz4
      - --random_page_cost=1.1
    environment:
      POSTGRES_USER: piecework
    env_file: secrets/postgres.env
    volumes:
      - database:/var/lib/postgresql
    networks: [storage]
    shm_size: 512mb
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=piecework]
      interval: 5s
      start_period: 60s
    stop_grace_period: 60s
    restart: unless-stopped

  nats:
    image: nats:2-alpine
    command: [nats-server, --config, /etc/nats/nats.conf]
    working_dir: /etc/nats
    volumes:
      - ./nats.conf:/etc/nats/nats.conf:ro
      - ./secrets/nats:/etc/nats/secrets/nats:ro
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:4222:4222
    restart: unless-stopped

  server:
    image: piecework
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      PIECEWORK_PUBLIC_URL: https://${DOMAIN:?Run ./make-secrets.sh first}
      PIECEWORK_NATS_URL: tls://nats:4222
      PIECEWORK_NATS_PUBLIC_URL: tls://${DOMAIN}:4222
      PIECEWORK_NATS_CA_FILE: /etc/piecework/nats-authority.pem
      # No port of a server is published, so only the proxy can come from these.
      PIECEWORK_TRUSTED_PROXIES: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
    env_file: secrets/piecework.env
    volumes:
      - home:/var/lib/piecework
      - ./secrets/nats/authority.pem:/etc/piecework/nats-authority.pem:ro
    networks: [default, storage]
    depends_on:
      postgres: {condition: service_healthy}
      nats: {condition: service_started}
    deploy:
      replicas: ${SERVERS:-2}
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  proxy:
    image: caddy:2
    environment:
      DOMAIN: ${DOMAIN}
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:80:80
      - ${BIND_ADDRESS:-127.0.0.1}:443:443
    restart: unless-stopped

networks:
  storage:
    internal: true

volumes:
  database:
  home:
  certificates:
