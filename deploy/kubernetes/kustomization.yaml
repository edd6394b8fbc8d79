apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: llama-gateway
resources: [gateway.yaml, worker.yaml, redis.yaml, monitor.yaml]
configMapGenerator:
  - name: presets
    files: [models.yaml]
images:
  # Build the Dockerfile for both backends, push the images to your registry, and name them here.
  - name: llama-gateway
    newName: registry.example.com/llama-gateway
    newTag: cpu
  - name: llama-gateway-cuda
    newName: registry.example.com/llama-gateway
    newTag: cuda
