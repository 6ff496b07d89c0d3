# A daemon with Valkey, Prometheus and Grafana, for one machine. Nothing asks for credentials, so
# every port is published on loopback only.
name: neutron-forge

services:
  nforged:
    image: ${NFORGE_IMAGE:-neutron-forge}
    pull_policy: ${NFORGE_PULL_POLICY:-never}
    environment:
      NFORGED_ALLOW_UNAUTHENTICATED: "true"
      NFORGED_SHARED_CACHE: valkey://valkey:6379
      NFORGED_STATUS: 0.0.0.0:7413
    ports: ["127.0.0.1:7411:7411", "127.0.0.1:7413:7413"]
    volumes: ["cache:/var/cache/nforged"]
    read_only: true
    tmpfs: ["/tmp:mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 610s
    restart: unless-stopped
    depends_on: [valkey]

  valkey:
    image: valkey/valkey:8.1.3
    command: [valkey-server, --save, "", --maxmemory, 2gb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/dashboard.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/neutron-forge.yml:ro
      - ../monitoring/dashboard.json:/etc/dashboards/dashboard.json:ro
    restart: unless-stopped

volumes:
  cache:
