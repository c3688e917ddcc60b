# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu  -t shoal:0.1.0-cpu  .
#   docker build -f deploy/Dockerfile --target cuda -t shoal:0.1.0-cuda .
# --build-arg COMMIT=$(git rev-parse --short=12 HEAD) names the commit in `shoal --version`.

ARG CUDA_VERSION=13.0.1

FROM debian:12-slim AS build-cpu
WORKDIR /src
COPY scripts/install-deps scripts/
RUN scripts/install-deps build package
COPY . .
ARG COMMIT=
RUN cmake --preset release -DSHOAL_BUILD_TESTS=OFF -DSHOAL_CUDA=OFF -DSHOAL_COMMIT="$COMMIT" \
 && cmake --build build --parallel "$(nproc)" \
 && cpack --config build/CPackConfig.cmake -G DEB -B /packages

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS build-cuda
WORKDIR /src
COPY scripts/install-deps scripts/
RUN scripts/install-deps build package
# Not every release of this image has NCCL, and its package must be the one for this CUDA.
ARG CUDA_VERSION
RUN test -e /usr/include/nccl.h || { apt-get update && apt-get install -y --no-install-recommends \
      "libnccl2=*+cuda${CUDA_VERSION%.*}" "libnccl-dev=*+cuda${CUDA_VERSION%.*}"; }
COPY . .
ARG COMMIT=
RUN cmake --preset package -DSHOAL_COMMIT="$COMMIT" \
 && cmake --build build-package --parallel "$(nproc)" \
 && cpack --config build-package/CPackConfig.cmake -G DEB -B /packages \
 && cp -L /usr/lib/*-linux-gnu/libnccl.so.2 /packages/

FROM nvidia/cuda:${CUDA_VERSION}-base-ubuntu24.04 AS cuda
# NCCL is the only CUDA library that is not linked in. It loads libibverbs for RDMA.
RUN --mount=from=build-cuda,source=/packages,target=/packages \
    apt-get update \
 && apt-get install -y --no-install-recommends /packages/shoal_*.deb ibverbs-providers tini \
 && rm -rf /var/lib/apt/lists/* \
 && cp /packages/libnccl.so.2 /usr/local/lib/ && ldconfig \
 && useradd --uid 10001 --user-group --home-dir /var/lib/shoal shoal \
 && install -d -o shoal -g shoal /var/lib/shoal /var/cache/shoal
USER 10001:10001
ENV HOME=/var/lib/shoal SHOAL_CACHE_DIR=/var/cache/shoal
EXPOSE 7400 7480
# Process 1 ignores a signal that it has no handler for, as shoal has none during a download.
ENTRYPOINT ["tini", "--", "shoal"]

FROM debian:12-slim AS cpu
RUN --mount=from=build-cpu,source=/packages,target=/packages \
    apt-get update \
 && apt-get install -y --no-install-recommends /packages/shoal_*.deb tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /var/lib/shoal shoal \
 && install -d -o shoal -g shoal /var/lib/shoal /var/cache/shoal
USER 10001:10001
ENV HOME=/var/lib/shoal SHOAL_CACHE_DIR=/var/cache/shoal
EXPOSE 7400 7480
ENTRYPOINT ["tini", "--", "shoal"]
