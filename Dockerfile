FROM python:3.11-slim

WORKDIR /srv/factpatch
COPY . /tmp/source
RUN pip install --no-cache-dir --constraint /tmp/source/requirements.lock /tmp/source \
    && rm -r /tmp/source \
    && useradd --create-home --uid 1000 factpatch \
    && install -d -o factpatch /data

USER factpatch
ENV FACTPATCH_DATA_DIR=/data HF_HOME=/data/huggingface
EXPOSE 8000
ENTRYPOINT ["factpatch"]
CMD ["serve"]
