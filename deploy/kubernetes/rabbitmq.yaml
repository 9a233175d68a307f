# A cluster named mq, for the RabbitMQ Cluster Operator, with the agent as a sidecar.
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata:
  name: mq
spec:
  replicas: 3
  image: rabbitmq:3.13.7-management
  rabbitmq:
    additionalConfig: |
      quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true
  override:
    statefulSet:
      spec:
        template:
          spec:
            containers:
              # It has no readiness probe: that would take the broker's pod out of service along with it.
              - name: quorate-agent
                image: registry.example.com/quorate:0.2.3
                command: [quorate-agent]
                args:
                  - --listen=0.0.0.0:7301
                  # Spools go on the node's own claim, which outlives the pod. A StatefulSet cannot gain another.
                  - --state-dir=/var/lib/rabbitmq/mnesia/quorate-agent
                  - --username-file=/etc/quorate-login/username
                  - --password-file=/etc/quorate-login/password
                  - --tls-ca-cert-file=/etc/quorate/ca.crt
                  - --tls-cert-file=/etc/quorate/tls.crt
                  - --tls-key-file=/etc/quorate/tls.key
                  - --log-format=json
                env:
                  - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
                  - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
                  - { name: RABBITMQ_NODENAME, value: "rabbit@$(POD).mq-nodes.$(NAMESPACE)" }
                  - { name: RABBITMQ_USE_LONGNAME, value: "true" }
                ports:
                  - { name: quorate-agent, containerPort: 7301 }
                resources:
                  requests: { cpu: 250m, memory: 256Mi }
                  limits: { memory: 512Mi }
                securityContext:
                  allowPrivilegeEscalation: false
                  readOnlyRootFilesystem: true
                  capabilities: { drop: [ALL] }
                volumeMounts:
                  - { name: rabbitmq-erlang-cookie, mountPath: /var/lib/rabbitmq }
                  - { name: persistence, mountPath: /var/lib/rabbitmq/mnesia }
                  - { name: quorate-login, mountPath: /etc/quorate-login, readOnly: true }
                  - { name: quorate-tls, mountPath: /etc/quorate, readOnly: true }
            volumes:
              - { name: quorate-login, secret: { secretName: mq-default-user } }
              - { name: quorate-tls, secret: { secretName: quorate-agent-tls } }
