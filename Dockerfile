FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --profile dist --path router --root /install

# Node.js and uv are here for the servers that toolsift starts.
FROM node:22-bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* && install -d -o node /data
COPY --from=ghcr.io/astral-sh/uv:latest /uv /uvx /usr/local/bin/
COPY --from=build /install/bin/toolsift /usr/local/bin/
USER node
ENV TOOLSIFT_HOME=/data HF_HOME=/data/models
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["tini", "--", "toolsift"]
CMD ["serve", "--http", "0.0.0.0:8080", "--log-json"]
