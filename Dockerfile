# The image for `sweeper submit --kuberay`: Sweeper, and your spec's folder at /project.
#   docker build -t sweeper:local --build-context project=path/to/your/project .
FROM scratch AS project

FROM python:3.11-slim
# KubeRay's probes use wget. Triton and torch.compile build their launchers with a C and a C++ compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /src/
COPY analysis /src/analysis
COPY search_spaces /src/search_spaces
COPY sweeper /src/sweeper
COPY sweeper_common /src/sweeper_common
COPY trainables /src/trainables
RUN pip install --no-cache-dir "/src[cluster,models]" && rm -rf /src
COPY --from=project / /project/
RUN if [ -f /project/requirements.txt ]; then pip install --no-cache-dir -r /project/requirements.txt; fi
RUN useradd --create-home sweeper
USER sweeper
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to look for it.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /home/sweeper
