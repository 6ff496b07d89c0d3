# The daemon with NXP's SDK. The context is a folder with the SDK's wheel, which your licence covers.
ARG FORGE=neutron-forge
ARG PYTHON=python:3.12-slim-bookworm
FROM ${FORGE} AS forge

FROM ${PYTHON}
COPY --from=forge /opt/neutron-forge /opt/neutron-forge
COPY *.whl /tmp/sdk/
RUN python -m venv /opt/sdk \
 && /opt/sdk/bin/pip install --no-cache-dir /tmp/sdk/*.whl \
 && rm -r /tmp/sdk \
 && install -d -o 65532 -g 65532 /var/cache/nforged
USER 65532:65532
ENV PATH=/opt/neutron-forge/bin:$PATH \
    NFORGED_LISTEN=0.0.0.0:7411 \
    NFORGED_METRICS=0.0.0.0:7412 \
    NFORGED_PUBLIC_METRICS=true \
    NFORGED_CACHE_DIR=/var/cache/nforged \
    NFORGED_CONVERTER=/opt/sdk
EXPOSE 7411 7412
ENTRYPOINT ["/opt/neutron-forge/bin/nforged"]
