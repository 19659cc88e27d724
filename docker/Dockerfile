# From the repository's root:
#   docker build -f docker/Dockerfile -t semisweep:0.2.0-cpu .
#   docker build -f docker/Dockerfile -t semisweep:0.2.0-cuda --build-arg VARIANT=cuda .
ARG VARIANT=cpu

FROM python:3.14.8-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /opt/semisweep
COPY constraints.txt ./

FROM base AS cpu
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch==2.16.0

# PyPI's build brings the CUDA libraries. The host supplies the driver.
FROM base AS cuda
# PyTorch sends some products to Triton, which compiles a C launcher for each of its kernels.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --constraint constraints.txt torch==2.16.0
# GKE mounts the driver's libraries and tools here, and leaves finding them to the image.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin

# hadolint ignore=DL3006
FROM ${VARIANT}
WORKDIR /opt/semisweep
COPY . ./
# constraints.txt pins the versions. Without ray_bootstrap_config.yaml in its home, Ray asks cloud
# metadata addresses where it is.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt '.[cluster]' \
    && useradd --create-home --uid 1000 semisweep \
    && install -d -o 1000 -g 1000 /data /secrets/cluster /secrets/servers \
    && echo '{}' > /home/semisweep/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/semisweep
ENV SEMISWEEP_HOME=/data \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    MALLOC_TRIM_THRESHOLD_=1073741824
CMD ["semisweep", "--help"]
