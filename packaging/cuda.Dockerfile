# This file has never been built. docs/install.md has the commands.
ARG CUDA_VERSION=13.0.1

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS build
COPY . /moat
RUN /moat/packaging/build_package.sh

# This image has cuBLASLt and NCCL, which moat opens at run time.
FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04
RUN --mount=from=build,source=/moat/build-package,target=/package \
    apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /package/moat_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 8119 moat \
    && install --directory --owner moat /cache
USER moat
ENV HF_HOME=/cache
VOLUME /cache
EXPOSE 8119
ENTRYPOINT ["moat", "serve", "--host", "0.0.0.0", "--device", "cuda"]
CMD ["k3-nano"]
