apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: llama-gateway
spec:
  selector:
    matchLabels: {app: llama-gateway}
  endpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: llama-gateway, key: api-key}
