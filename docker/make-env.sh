#!/bin/sh
# Writes docker/.env with new secrets, unless it exists: the volumes were set up with the ones that it has.
set -eu
file="$(dirname "$0")/.env"

hex() { od -An -tx1 -N"$1" /dev/urandom | tr -d ' \n'; }

if [ ! -e "$file" ]; then
    umask 077
    {
        for name in ADMIN POSTGRES AIRFLOW_DB CATALOG_DB WAREHOUSE_DB; do
            echo "${name}_PASSWORD=$(hex 16)"
        done
        echo "API_SECRET=$(hex 32)"
        echo "JWT_SECRET=$(hex 64)"
        echo "FERNET_KEY=$(head -c 32 /dev/urandom | base64 | tr '+/' '-_')"
    } >"$file"
fi
echo "Log in to Airflow as admin, with the password $(sed -n 's/^ADMIN_PASSWORD=//p' "$file")"
