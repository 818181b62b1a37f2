# A server and two clients: docker compose run --rm near, or docker compose run --rm far.
x-nonic: &nonic
  build:
    context: ../..
    dockerfile: recipes/docker/Dockerfile
  # Something has to reap the agent.
  init: true

x-client: &client
  <<: *nonic
  depends_on:
    server:
      condition: service_healthy

services:
  server:
    <<: *nonic
    environment:
      NONIC_NET: eth0
    command: [nonic, ping, --serve]
    healthcheck:
      test: [CMD, nonic, ping, 127.0.0.1, --count, "1"]
      interval: 2s

  # In the server's network namespace and under its user, so through shared memory.
  near:
    <<: *client
    network_mode: service:server
    command: [nonic, ping, 127.0.0.1, --count, "3"]

  # A host of its own, so by RoCEv2.
  far:
    <<: *client
    environment:
      NONIC_NET: eth0
    command: [nonic, ping, server, --count, "3"]

# RoCEv2 is not authenticated, so keep it among these containers.
networks:
  default:
    internal: true
