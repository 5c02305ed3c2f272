# From the repository's root: docker build -f cluster/deploy/Dockerfile -t reelray .
# PyPI's torch brings its own CUDA 13 libraries, so one image serves CPU and GPU nodes.
# GPU nodes need NVIDIA driver 580 or later.
FROM python:3.14-slim-trixie

# The launcher's head sets its workers up with ssh and rsync, and KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends openssh-client rsync wget \
 && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/reelray
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY footage footage
COPY linear linear
COPY semnet semnet
COPY cluster cluster
COPY tuning tuning
COPY reelray reelray
# Into the system Python, since the launcher's login shell resets PATH. --inexact keeps pip and uv installed.
RUN pip install --no-cache-dir uv \
 && UV_PROJECT_ENVIRONMENT=/usr/local uv sync --locked --inexact --no-cache --no-editable --compile-bytecode \
    --extra aws --extra replicas --extra speech

# `video` mounts the driver's NVDEC library.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility,video RAY_USAGE_STATS_ENABLED=0
# Where GKE mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# A new node then starts work at once, and a hundred of them do not download the same weights.
RUN python -m footage.encoders.conversion image siglip2 \
 && python -m footage.encoders.conversion text siglip2 \
 && python -m footage.encoders.conversion text \
    "hf-hub:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2#sentences"
