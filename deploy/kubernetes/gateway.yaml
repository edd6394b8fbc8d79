apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: llama-gateway}
  template:
    metadata:
      labels: {app: llama-gateway}
    spec:
      automountServiceAccountToken: false
      # The service of this name would otherwise set LLAMA_GATEWAY_PORT to a tcp:// address.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: llama-gateway
          args: [serve]
          env:
            - {name: LLAMA_GATEWAY_MODELS_PRESET, value: /presets/models.yaml}
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: llama-gateway, key: redis-key}}
            - {name: LLAMA_GATEWAY_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379"}
            - name: LLAMA_GATEWAY_API_KEY
              valueFrom: {secretKeyRef: {name: llama-gateway, key: api-key}}
            - name: LLAMA_GATEWAY_ADMIN_KEY
              valueFrom: {secretKeyRef: {name: llama-gateway, key: admin-key}}
            - name: LLAMA_GATEWAY_CLUSTER_KEY
              valueFrom: {secretKeyRef: {name: llama-gateway, key: cluster-key}}
            - name: WORKER_KEY
              valueFrom: {secretKeyRef: {name: llama-gateway, key: worker-key}}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The service goes on sending requests for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: presets, mountPath: /presets, readOnly: true}
      volumes:
        - name: presets
          configMap: {name: presets}
---
apiVersion: v1
kind: Service
metadata:
  name: llama-gateway
  labels: {app: llama-gateway}
spec:
  selector: {app: llama-gateway}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: llama-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: llama-gateway}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-from-gateways
spec:
  podSelector:
    matchLabels: {behind: llama-gateway}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: llama-gateway}
