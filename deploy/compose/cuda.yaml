# On top of compose.yaml: the worker uses every GPU as well. It needs NVIDIA's container toolkit.
services:
  worker:
    image: shoal:0.1.0-cuda
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      target: cuda
    environment:
      SHOAL_DEVICE: all
    shm_size: 1gb
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
