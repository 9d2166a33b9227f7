# This file has never been built. docs/install.md has the commands.
ARG ROCM_VERSION=7.1

FROM rocm/dev-ubuntu-24.04:${ROCM_VERSION}-complete AS rocm

FROM rocm AS build
COPY . /moat
RUN /moat/packaging/build_package.sh -DMOAT_HIP=ON

# This image has RCCL, which moat opens at run time.
FROM rocm
RUN --mount=from=build,source=/moat/build-package,target=/package \
    apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /package/moat_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 8119 moat \
    && install --directory --owner moat /cache
USER moat
ENV HF_HOME=/cache LD_LIBRARY_PATH=/opt/rocm/lib
VOLUME /cache
EXPOSE 8119
ENTRYPOINT ["moat", "serve", "--host", "0.0.0.0", "--device", "hip"]
CMD ["k3-nano"]
