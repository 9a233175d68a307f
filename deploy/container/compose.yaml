# Three nodes, their agents and a coordinator, to try Quorate. All share one volume of keys: not for production.
#
#   export QUORATE_PASSWORD=...
#   docker compose up --build --detach
#   docker compose run --rm cli nodes
name: quorate

x-broker: &broker
  image: docker.io/library/rabbitmq:3.13.7-management
  environment:
    RABBITMQ_DEFAULT_USER: quorate
    RABBITMQ_DEFAULT_PASS: ${QUORATE_PASSWORD:?choose the password of the RabbitMQ user quorate}
  configs:
    - { source: cluster, target: /etc/rabbitmq/conf.d/20-cluster.conf }
  depends_on:
    secrets: { condition: service_completed_successfully }

x-quorate: &quorate
  image: quorate:local
  pull_policy: never
  restart: unless-stopped
  depends_on:
    secrets: { condition: service_completed_successfully }

x-settings: &settings
  QUORATE_USERNAME: quorate
  QUORATE_PASSWORD: ${QUORATE_PASSWORD}
  QUORATE_TLS_CA_CERT_FILE: /etc/quorate/ca.pem

x-agent-settings: &agent-settings
  <<: *settings
  QUORATE_LISTEN: 0.0.0.0:7301
  QUORATE_TLS_CERT_FILE: /etc/quorate/agent-mq1.pem
  QUORATE_TLS_KEY_FILE: /etc/quorate/agent-mq1-key.pem

services:
  # Makes the certificates and the Erlang cookie, once.
  secrets:
    image: quorate:local
    build: { context: ../.., dockerfile: deploy/container/Containerfile }
    user: root
    volumes: [keys:/etc/quorate, mq1:/nodes/1, mq2:/nodes/2, mq3:/nodes/3]
    command:
      - sh
      - -ec
      - |
        [ ! -e /etc/quorate/ca.pem ] || exit 0
        cookie=$$(openssl rand -hex 32)
        for node in /nodes/*; do (umask 077; echo "$$cookie" >"$$node/.erlang.cookie"); done
        quorate certificates --out-dir /etc/quorate --for-coordinator coordinator,localhost \
          --for-agent mq1,mq2,mq3 --for-operator cli
        chown -R 999:999 /etc/quorate /nodes

  mq1: { <<: *broker, hostname: mq1, volumes: [mq1:/var/lib/rabbitmq], ports: ["127.0.0.1:5672:5672"] }
  mq2: { <<: *broker, hostname: mq2, volumes: [mq2:/var/lib/rabbitmq] }
  mq3: { <<: *broker, hostname: mq3, volumes: [mq3:/var/lib/rabbitmq] }

  # An agent shares its node's loopback, cookie and data directory.
  agent1:
    <<: *quorate
    command: [quorate-agent]
    network_mode: service:mq1
    environment: { <<: *agent-settings, RABBITMQ_NODENAME: rabbit@mq1 }
    volumes: [mq1:/var/lib/rabbitmq:ro, agent1:/var/lib/quorate, keys:/etc/quorate:ro]
  agent2:
    <<: *quorate
    command: [quorate-agent]
    network_mode: service:mq2
    environment: { <<: *agent-settings, RABBITMQ_NODENAME: rabbit@mq2 }
    volumes: [mq2:/var/lib/rabbitmq:ro, agent2:/var/lib/quorate, keys:/etc/quorate:ro]
  agent3:
    <<: *quorate
    command: [quorate-agent]
    network_mode: service:mq3
    environment: { <<: *agent-settings, RABBITMQ_NODENAME: rabbit@mq3 }
    volumes: [mq3:/var/lib/rabbitmq:ro, agent3:/var/lib/quorate, keys:/etc/quorate:ro]

  coordinator:
    <<: *quorate
    command: [quorate, serve]
    ports: ["127.0.0.1:7300:7300"]
    environment:
      <<: *settings
      QUORATE_LISTEN: 0.0.0.0:7300
      QUORATE_MANAGEMENT_URL: http://mq1:15672
      QUORATE_AGENT: https://mq1:7301,https://mq2:7301,https://mq3:7301
      QUORATE_TLS_CERT_FILE: /etc/quorate/coordinator-coordinator.pem
      QUORATE_TLS_KEY_FILE: /etc/quorate/coordinator-coordinator-key.pem
    volumes: [coordinator:/var/lib/quorate, keys:/etc/quorate:ro]

  cli:
    <<: *quorate
    restart: "no"
    profiles: [cli]
    entrypoint: [quorate]
    environment:
      QUORATE_COORDINATOR: https://coordinator:7300
      QUORATE_TLS_CA_CERT_FILE: /etc/quorate/ca.pem
      QUORATE_TLS_CERT_FILE: /etc/quorate/operator-cli.pem
      QUORATE_TLS_KEY_FILE: /etc/quorate/operator-cli-key.pem
    volumes: [keys:/etc/quorate:ro]

configs:
  cluster:
    content: |
      cluster_formation.peer_discovery_backend = classic_config
      cluster_formation.classic_config.nodes.1 = rabbit@mq1
      cluster_formation.classic_config.nodes.2 = rabbit@mq2
      cluster_formation.classic_config.nodes.3 = rabbit@mq3
      quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true

volumes: { keys: {}, mq1: {}, mq2: {}, mq3: {}, agent1: {}, agent2: {}, agent3: {}, coordinator: {} }
