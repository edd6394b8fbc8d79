apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: llama-gateway
resources: [gateway.yaml, worker.yaml, redis.yaml, monitor.yaml]
configMapGenerator:
  - name: presets
    files: [models.yaml]
images:
  # Build the Dockerfile, push it to your registry, and name it here.
  - name: llama-gateway
    newName: registry.example.com/llama-gateway
    newTag: cpu
