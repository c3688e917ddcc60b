# DeepSeek-R1 at Q4_K_M, about 400 GB, on nodes with two 48 GB cards and on nodes with none.
# Check the sizes with `shoal plan`, and change the labels and the interface to your cluster's.
model:
  name: /models/DeepSeek-R1-Q4_K_M-00001-of-00009.gguf
  volume:
    persistentVolumeClaim: {claimName: models, readOnly: true}

coordinator:
  flags: {context: 32768, batch-retention: 30d}
  storage: {size: 100Gi}
  resources:
    requests: {cpu: "4", memory: 4Gi}

pools:
  gpu:
    replicas: 2
    spares: 1
    gpus: 2
    # No plan counts what the cards' workers take on the host, so the CPUs' leave them room.
    flags: {cpu-memory: 48G}
    resources:
      requests: {cpu: "24", memory: 120Gi}
      limits: {memory: 120Gi}
    nodeSelector: {nvidia.com/gpu.present: "true"}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  cpu:
    replicas: 2
    spares: 1
    mountModel: false
    cache: {size: 300Gi}
    resources:
      requests: {cpu: "60", memory: 240Gi}
      limits: {memory: 240Gi}
    nodeSelector: {example.com/pool: large-memory}

nccl:
  interface: eth0
  rdma: {enabled: true, adapters: mlx5}

monitoring:
  serviceMonitor: true
  rules: true
  dashboard: true
