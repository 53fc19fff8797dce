# One site's agent, and a Prometheus that scrapes it. Edit site/site.yaml, and put
# FLEET_KEY and BROKER_PASSWORD in site.env.
services:
  shedder:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    env_file: site.env
    volumes:
      # The folder, not the file: editors replace a file, and its mount would keep the old one.
      - ./site:/etc/shedder:ro
      - state:/var/lib/shedder
    ports:
      - 127.0.0.1:8480:8480
    read_only: true
    tmpfs: /tmp
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 2m

  prometheus:
    image: prom/prometheus
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

volumes:
  state:
