# Start it with: docker compose -f docker/compose.yaml up --build --wait
# docs/operating.md has the rest.
name: semisweep

x-image: &image
  image: semisweep:0.2.0-cpu
  pull_policy: never
  init: true
  restart: unless-stopped

x-s3-client: &s3-client
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-worker: &worker
  <<: *image
  entrypoint: [sh, /opt/semisweep/docker/start.sh, ray]
  command: [ray, start, --block, "--address=head:6379"]
  environment: *s3-client
  shm_size: 2gb
  volumes:
    - cluster-secrets:/secrets/cluster:ro
    - worker-cache:/data
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:52365/api/local_raylet_healthz')"]
    interval: 10s
    start_period: 60s
  depends_on:
    head: {condition: service_healthy}

services:
  secrets:
    <<: *image
    build: {context: .., dockerfile: docker/Dockerfile}
    restart: "no"
    entrypoint: [sh, /opt/semisweep/docker/start.sh, generate]
    volumes:
      - cluster-secrets:/secrets/cluster
      - server-secrets:/secrets/servers

  postgres:
    image: postgres:15.14-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD_FILE: /secrets/servers/postgres_password
    volumes:
      - server-secrets:/secrets/servers:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 10s
      start_period: 60s
    depends_on:
      secrets: {condition: service_completed_successfully}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [sh, /start.sh, s3]
    # Only the S3 port asks for a key, so the others stay on the container's own loopback.
    command:
      - weed
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    ports: ["127.0.0.1:8333:8333"]
    volumes:
      - ./start.sh:/start.sh:ro
      - cluster-secrets:/secrets/cluster:ro
      - s3:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 10s
      start_period: 60s
    depends_on:
      secrets: {condition: service_completed_successfully}

  mlflow:
    <<: *image
    entrypoint: [sh, /opt/semisweep/docker/start.sh, mlflow]
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg2:///mlflow
      - --artifacts-destination=s3://semisweep/mlflow
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      <<: *s3-client
      PGHOST: postgres
      PGPORT: "5432"
      PGUSER: mlflow
      MLFLOW_AUTH_CONFIG_PATH: /opt/semisweep/docker/mlflow-auth.ini
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_MODEL_CATALOG_URI: ""
    ports: ["127.0.0.1:5000:5000"]
    volumes:
      - cluster-secrets:/secrets/cluster:ro
      - server-secrets:/secrets/servers:ro
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:5000/health')"]
      interval: 10s
      start_period: 120s
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  head:
    <<: *image
    entrypoint: [sh, /opt/semisweep/docker/start.sh, ray]
    command: [ray, start, --block, --head, --port=6379, --num-cpus=0, --dashboard-host=0.0.0.0]
    environment:
      <<: *s3-client
      SEMISWEEP_STORAGE: s3://semisweep/sweeps
      SEMISWEEP_MLFLOW_LINK: http://127.0.0.1:5000
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
    shm_size: 2gb
    ports: ["127.0.0.1:8265:8265"]
    volumes:
      - cluster-secrets:/secrets/cluster:ro
      - head:/data
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8265/api/gcs_healthz')"]
      interval: 10s
      start_period: 60s
    depends_on:
      mlflow: {condition: service_healthy}

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: semisweep:0.2.0-cuda
    build: {context: .., dockerfile: docker/Dockerfile, args: {VARIANT: cuda}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  cluster-secrets:
  server-secrets:
  postgres:
  s3:
  head:
  worker-cache:
