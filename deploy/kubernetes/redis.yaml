apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  # Two at once would split the gateways' shared limits.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis, behind: llama-gateway}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4.2-alpine
          args: [
            redis-server, --save, "", --appendonly, "no", --requirepass, "$(REDISCLI_AUTH)",
            # The gateways keep stored responses to half of this. Redis must never evict a rate counter.
            --maxmemory, 512mb, --maxmemory-policy, noeviction,
          ]
          env:
            # The probe's redis-cli reads its password from this variable.
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: llama-gateway, key: redis-key}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
          resources:
            requests: {cpu: 50m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
