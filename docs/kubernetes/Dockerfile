# syntax=docker/dockerfile:1
# Build in your project's folder, and name a checkout of gepa-stoppers as the context `checkout`.
FROM python:3.12-slim

RUN --mount=type=bind,from=checkout,target=/checkout,rw \
    pip install --no-cache-dir "/checkout[k8s]"

RUN useradd --uid 1000 --create-home runner
COPY --chown=runner . /project
WORKDIR /project
USER 1000

# With no shell in between, SIGTERM reaches the run.
ENTRYPOINT ["gepa-stoppers"]
CMD ["run", "run.toml"]
