#!/bin/sh
# Usage: start.sh ROLE [COMMAND...]
# Gives COMMAND the secrets of its role. They stay out of the Compose file and of command lines.
set -eu

secrets=${SECRETS:-/secrets}
role=$1
shift

if [ "$role" = generate ]; then
    for name in cluster/ray_token cluster/mlflow_password cluster/s3_key cluster/s3_secret \
        servers/postgres_password servers/mlflow_session_key; do
        if [ ! -s "$secrets/$name" ]; then
            python -c 'import secrets; print(secrets.token_hex(24))' >"$secrets/$name"
        fi
    done
    exit
fi

AWS_ACCESS_KEY_ID=$(cat "$secrets/cluster/s3_key")
AWS_SECRET_ACCESS_KEY=$(cat "$secrets/cluster/s3_secret")
export AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY

case $role in
ray)
    RAY_AUTH_TOKEN=$(cat "$secrets/cluster/ray_token")
    MLFLOW_TRACKING_PASSWORD=$(cat "$secrets/cluster/mlflow_password")
    export RAY_AUTH_TOKEN MLFLOW_TRACKING_PASSWORD
    ;;
mlflow)
    PGPASSWORD=$(cat "$secrets/servers/postgres_password")
    MLFLOW_AUTH_ADMIN_PASSWORD=$(cat "$secrets/cluster/mlflow_password")
    MLFLOW_FLASK_SERVER_SECRET_KEY=$(cat "$secrets/servers/mlflow_session_key")
    export PGPASSWORD MLFLOW_AUTH_ADMIN_PASSWORD MLFLOW_FLASK_SERVER_SECRET_KEY
    # For `mlflow gc`, which is a client of the server.
    export MLFLOW_TRACKING_USERNAME=admin MLFLOW_TRACKING_PASSWORD="$MLFLOW_AUTH_ADMIN_PASSWORD"
    python -c '
import boto3

store = boto3.client("s3")
if all(bucket["Name"] != "semisweep" for bucket in store.list_buckets()["Buckets"]):
    store.create_bucket(Bucket="semisweep")
'
    ;;
esac
exec "$@"
