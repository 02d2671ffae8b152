# Two images: `gateway` has no torch, and `worker`, the default, is the whole product.

FROM python:3.11-slim-bookworm AS tools
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
RUN pip install "pip>=25.1" && python -m venv --without-pip /opt/venv
COPY pyproject.toml requirements.lock ./

FROM tools AS wheel
COPY . .
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM tools AS gateway-packages
RUN pip --python /opt/venv install --constraint requirements.lock --group gateway
COPY --from=wheel /wheel /wheel
RUN pip --python /opt/venv install --no-deps /wheel/*.whl

FROM tools AS worker-packages
# PyPI's torch brings CUDA, which is several GB.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip --python /opt/venv install --constraint requirements.lock --index-url "$TORCH_INDEX" --no-deps torch
RUN pip --python /opt/venv install --constraint requirements.lock --group gateway torch transformers
COPY --from=wheel /wheel /wheel
RUN pip --python /opt/venv install --constraint requirements.lock "$(ls /wheel/*.whl)[gguf]"

FROM python:3.11-slim-bookworm AS runtime
RUN useradd --create-home --uid 1000 --user-group factpatch && install -d -o factpatch -g factpatch /data /hub
ENV PATH=/opt/venv/bin:$PATH \
    HF_HOME=/hub \
    FACTPATCH_DATA_DIR=/data \
    FACTPATCH_MODEL_ROOTS=/checkpoints \
    FACTPATCH_HOST=0.0.0.0
USER 1000:1000
WORKDIR /home/factpatch
EXPOSE 8000
ENTRYPOINT ["factpatch"]
CMD ["serve"]

FROM runtime AS gateway
ENV FACTPATCH_WORKERS=0
COPY --from=gateway-packages /opt/venv /opt/venv

FROM runtime AS worker
# On CUDA, torch sends some products to Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
COPY --from=worker-packages /opt/venv /opt/venv
