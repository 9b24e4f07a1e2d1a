# .ci/install builds the package from the files that are copied here. The image itself has not been built.
# A container listens beyond its loopback, so it needs a TLS certificate or TIDEMILL_ALLOW_PLAINTEXT=1.
FROM python:3.12-slim
RUN pip install --no-cache-dir uv && useradd --create-home tidemill && install -d -o tidemill /data
WORKDIR /app
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY console console
COPY src src
RUN uv sync --frozen --no-dev --no-editable --no-cache --compile-bytecode
ENV PATH=/app/.venv/bin:$PATH
USER tidemill
VOLUME /data
EXPOSE 8091 8092 8093 8096 9200 11210
HEALTHCHECK CMD ["tidemill", "nodes"]
ENTRYPOINT ["tidemill"]
CMD ["serve", "--data", "/data", "--host", "0.0.0.0"]
