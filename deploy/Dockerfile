# From the repository's root: docker build -f deploy/Dockerfile -t pmuagent .
FROM debian:12-slim AS build
COPY . /source
RUN /source/scripts/image-files /image

FROM scratch
COPY --from=build /image /
ENTRYPOINT ["/usr/bin/pmuagent"]
CMD ["daemon"]
