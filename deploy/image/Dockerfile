# Built from the folder that deploy/image/stage makes. It has no shell and no converter.
FROM scratch
COPY root/ /
COPY --chown=65532:65532 writable/tmp /tmp
COPY --chown=65532:65532 writable/var/cache /var/cache
USER 65532:65532
# The daemon does not start until it is also given credentials, or told to do without.
ENV PATH=/opt/neutron-forge/bin \
    NFORGED_LISTEN=0.0.0.0:7411 \
    NFORGED_METRICS=0.0.0.0:7412 \
    NFORGED_PUBLIC_METRICS=true \
    NFORGED_CACHE_DIR=/var/cache/nforged
EXPOSE 7411 7412
LABEL org.opencontainers.image.title="Neutron Forge"
ENTRYPOINT ["/opt/neutron-forge/bin/nforged"]
