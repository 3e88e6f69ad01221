# From the repository's root: docker build -f deploy/Dockerfile -t pmuagent .
FROM debian:12-slim AS build
COPY . /source
RUN /source/scripts/package

FROM debian:12-slim
COPY --from=build /source/build/pmuagent_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates /tmp/pmuagent_*.deb \
    && rm -rf /tmp/pmuagent_*.deb /var/lib/apt/lists/*
ENTRYPOINT ["/usr/bin/pmuagent"]
CMD ["daemon"]
