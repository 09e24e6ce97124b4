# syntax=docker/dockerfile:1
# Build in your project's folder, and name a checkout of gepa-stoppers as the context `checkout`.
FROM python:3.13-slim

# The last three bring the llm plugin, which `exec` does not need.
ARG EXTRAS=k8s,redis,telemetry,openai,anthropic,google
WORKDIR /project
COPY requirements.txt .
RUN --mount=type=bind,from=checkout,target=/checkout,rw \
    pip install --no-cache-dir "/checkout[$EXTRAS]" --requirement requirements.txt

RUN useradd --uid 1000 --create-home runner && chown runner .
COPY --chown=runner . .
USER 1000

# With no shell in between, SIGTERM reaches the run.
ENTRYPOINT ["gepa-stoppers"]
CMD ["run", "run.toml"]
