# A Beam worker with what Shardline's work items import. Build it from the repository's root.
FROM python:3.11-slim-bookworm

ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN python -m venv /opt/venv && pip install --no-cache-dir uv

WORKDIR /opt/shardline
COPY constraints.txt ./
RUN uv pip install -c constraints.txt "apache-beam[gcp]" \
    tensorflow numpy pyarrow zlib-ng google-crc32c pydantic pyyaml pillow fsspec gcsfs s3fs
COPY pyproject.toml README.md ./
COPY etl etl
RUN uv pip install --no-deps .

# The launcher must be of the version of Beam in constraints.txt.
COPY --from=apache/beam_python3.11_sdk:2.78.0 /opt/apache/beam /opt/apache/beam
# Or else it makes a virtual environment of its own, without these packages.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
RUN useradd --uid 50000 --create-home shardline
ARG WORKER_USER=50000
USER $WORKER_USER
ENTRYPOINT ["/opt/apache/beam/boot"]
