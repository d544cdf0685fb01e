# The course for macOS and Windows, on x86-64 or aarch64. docs/install.md has the commands.
FROM python:3.11-slim-bookworm AS base
RUN apt-get update && apt-get install -y --no-install-recommends make g++ git && rm -rf /var/lib/apt/lists/*

FROM base
WORKDIR /opt/npulab
COPY . .
RUN PIP_NO_CACHE_DIR=1 make setup
# The container is thrown away, so benchmark results and progress go in the volume.
ENV PATH=/opt/npulab/.venv/bin:$PATH NPULAB_DATA=/course/.npulab-data
WORKDIR /course
VOLUME /course
EXPOSE 8888
CMD ["npulab", "start", ".", "--no-browser", "--ip", "0.0.0.0", "--port", "8888"]
