# The coordinator of the cluster in rabbitmq.yaml.
apiVersion: v1
kind: Service
metadata:
  name: quorate
spec:
  selector: { app.kubernetes.io/name: quorate }
  ports:
    - { name: api, port: 7300 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorate
spec:
  serviceName: quorate
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: quorate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: quorate }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: registry.example.com/quorate:0.2.3
          command: [quorate, serve]
          args:
            - --listen=0.0.0.0:7300
            - --state-dir=/var/lib/quorate/state
            - --management-url=http://mq:15672
            - --agent=https://mq-server-0.mq-nodes.$(NAMESPACE).svc:7301
            - --agent=https://mq-server-1.mq-nodes.$(NAMESPACE).svc:7301
            - --agent=https://mq-server-2.mq-nodes.$(NAMESPACE).svc:7301
            - --username-file=/etc/quorate-login/username
            - --password-file=/etc/quorate-login/password
            - --tls-ca-cert-file=/etc/quorate/ca.crt
            - --tls-cert-file=/etc/quorate/tls.crt
            - --tls-key-file=/etc/quorate/tls.key
            - --log-format=json
          env:
            - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          ports:
            - { name: api, containerPort: 7300 }
          # The kubelet's gRPC probe cannot speak TLS.
          readinessProbe:
            httpGet: { scheme: HTTPS, port: api, path: / }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/quorate }
            - { name: login, mountPath: /etc/quorate-login, readOnly: true }
            - { name: tls, mountPath: /etc/quorate, readOnly: true }
      volumes:
        - { name: login, secret: { secretName: mq-default-user } }
        - { name: tls, secret: { secretName: quorate-coordinator-tls } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 1Gi } }
