# From the project's root: docker build -f deploy/Dockerfile -t piecework .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=otel,s3
COPY . /source
RUN python -m venv /opt/piecework \
 && /opt/piecework/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[$EXTRAS]"
# pg_dump and pg_restore, from the PostgreSQL that `piecework up` runs. Debian's are too old.
RUN /opt/piecework/bin/python -c \
    "from piecework.server.backups.dumps import client_programs; print(client_programs(print))"

FROM python:3.11-slim-bookworm
# Statements as PDFs need the fonts for names in scripts other than Latin.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends fonts-noto-core fonts-wqy-zenhei \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /var/lib/piecework piecework \
 && install --directory --owner piecework --group piecework --mode 0700 /var/lib/piecework
COPY --from=build /opt/piecework /opt/piecework
COPY --from=build /var/cache/piecework /var/cache/piecework
ENV PATH=/opt/piecework/bin:$PATH \
    PIECEWORK_HOME=/var/lib/piecework \
    PIECEWORK_CACHE=/var/cache/piecework \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/piecework
EXPOSE 8400
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import urllib.request as web; web.urlopen('http://127.0.0.1:8400/readyz', timeout=4)"]
CMD ["piecework", "serve", "--host", "0.0.0.0"]
