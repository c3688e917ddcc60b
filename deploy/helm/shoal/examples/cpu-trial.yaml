# A small model in two stages, with a spare. It fits one node with 4 CPUs and 8 GiB to give.
model:
  name: hf:ibm-granite/granite-3.1-1b-a400m-instruct

coordinator:
  flags: {quantize: q8_0, stages: 2, context: 4096}
  storage: {size: 10Gi}

worker:
  replicas: 2
  spares: 1
  device: cpu
  onePerNode: false
  flags: {threads: 1}
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}
