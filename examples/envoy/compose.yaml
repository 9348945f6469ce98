# Envoy on localhost:10000, two Weirs that share one Redis, and a backend.
services:
  envoy:
    image: ${ENVOY_IMAGE:-envoyproxy/envoy:v1.40-latest}
    command: [envoy, --config-path, /etc/envoy/example/envoy.yaml, --concurrency, "2"]
    volumes: [./compose:/etc/envoy/example:ro]
    ports: ["127.0.0.1:${ENVOY_PORT:-10000}:10000"]
    networks: [edge, services]
    depends_on:
      weir: { condition: service_healthy }
      backend: { condition: service_started }

  weir:
    image: ${WEIR_IMAGE:-weir:local}
    build:
      context: ../..
      network: ${BUILD_NETWORK:-default}
      # The default, a profile-guided build, takes three times as long.
      args: [BUILDER_IMAGE, RUNTIME_IMAGE, "PROFILE=${PROFILE:-release}"]
    deploy: { replicas: 2 }
    command: [serve, --config, /rules]
    environment:
      REDIS_URL: redis:6379
      USE_STATSD: "false"
      LOG_LEVEL: info
    # The folder and not the file, which an editor may replace.
    volumes: [./rules:/rules:ro]
    read_only: true
    cap_drop: [ALL]
    # Longer than WEIR_SHUTDOWN_DELAY and WEIR_DRAIN_TIMEOUT together.
    stop_grace_period: 20s
    networks: [services, store]
    depends_on: [redis]

  redis:
    image: ${REDIS_IMAGE:-redis:7-alpine}
    # Of the eviction policies, this one forgives least under a flood of new names.
    command: [redis-server, --save, "", --appendonly, "yes", --dir, /data, --protected-mode, "no",
              --maxmemory, 256mb, --maxmemory-policy, volatile-lfu, --lfu-decay-time, "0"]
    volumes: [redis:/data]
    networks: [store]

  # Stands in for your service.
  backend:
    image: ${ENVOY_IMAGE:-envoyproxy/envoy:v1.40-latest}
    command: [envoy, --config-path, /etc/envoy/example/backend.yaml, --concurrency, "1", --log-level, warn]
    volumes: [./compose:/etc/envoy/example:ro]
    networks: [services]

volumes:
  redis: {}

# Whoever reaches Weir can spend and refund, so only Envoy's port is published.
networks:
  edge: {}
  services: { internal: true }
  store: { internal: true }
