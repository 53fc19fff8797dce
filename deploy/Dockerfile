# From the project's root: docker build -f deploy/Dockerfile -t shedder .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/shedder \
    && /opt/shedder/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM python:3.11-slim
RUN useradd --system --uid 10001 shedder && install -d -o shedder -m 700 /var/lib/shedder
COPY --from=build /opt/shedder /opt/shedder
ENV PATH=/opt/shedder/bin:$PATH SHEDDER_CONFIG=/etc/shedder/site.yaml
USER 10001
VOLUME /var/lib/shedder
EXPOSE 8480
HEALTHCHECK CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8480/healthz').raise_for_status()"]
ENTRYPOINT ["shedder"]
CMD ["run"]
