# A Beam worker with what Shardline's work items import. Build it from the repository's root.
# Beam refuses a worker whose Python or Beam is not the driver's.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.79.0

# tfx-bsl has no wheel for arm64.
FROM --platform=linux/amd64 apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS launcher
FROM --platform=linux/amd64 python:${PYTHON_VERSION}-slim-bookworm
ARG BEAM_VERSION

ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN python -m venv /opt/venv && pip install --no-cache-dir uv

WORKDIR /opt/shardline
COPY constraints.txt ./
RUN sed -i /^apache-beam==/d constraints.txt
RUN uv pip install -c constraints.txt "apache-beam[gcp]==${BEAM_VERSION}" \
    tensorflow numpy pyarrow zlib-ng google-crc32c pydantic pyyaml pillow fsspec gcsfs s3fs \
    duckdb pandas great-expectations xopen isal sqlalchemy python-calamine tensorflow-transform
COPY pyproject.toml README.md ./
COPY etl etl
RUN uv pip install --no-deps .

COPY --from=launcher /opt/apache/beam /opt/apache/beam
# Or else it makes a virtual environment of its own, without these packages.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
RUN useradd --uid 50000 --create-home shardline
# As in Beam's own image. Dataflow mounts the folder for staged files as root's, and the launcher writes there.
ARG WORKER_USER=root
USER $WORKER_USER
ENTRYPOINT ["/opt/apache/beam/boot"]
