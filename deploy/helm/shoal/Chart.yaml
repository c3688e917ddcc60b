apiVersion: v2
name: shoal
description: Serves one language model from many unequal GPUs and CPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
