apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: qwen
spec:
  serviceName: qwen
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: qwen}
  template:
    metadata:
      labels: {app: qwen, behind: llama-gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: llama-server
          # The gateway's CUDA image, for the llama-server in it.
          image: llama-gateway-cuda
          command: [/app/llama-server]
          args: [
            --host, 0.0.0.0, --port, "8080",
            --hf-repo, "unsloth/Qwen3.5-4B-GGUF:Q4_K_M", --ctx-size, "32768",
            # Without these, llama-server takes the CPU when the GPU is missing or too small.
            --device, CUDA0, --n-gpu-layers, all, --fit, "off",
          ]
          env:
            - {name: HOME, value: /models}
            # Some hosts, such as GKE's, mount the driver only under /usr/local/nvidia.
            # This replaces the image's own path, so the folder of llama.cpp and CUDA follows.
            - name: LD_LIBRARY_PATH
              value: /usr/local/nvidia/lib64:/usr/local/nvidia/lib:/app
            - name: LLAMA_API_KEY
              valueFrom: {secretKeyRef: {name: llama-gateway, key: worker-key}}
          ports:
            - {name: http, containerPort: 8080}
          # The first start downloads the model.
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
  volumeClaimTemplates:
    - metadata:
        name: models
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: qwen
spec:
  clusterIP: None
  selector: {app: qwen}
  ports:
    - {name: http, port: 8080, targetPort: http}
