# Add to any other values. It runs requests.jsonl from the claim `batch-data`.
batchJob:
  enabled: true
  volume:
    persistentVolumeClaim: {claimName: batch-data}
