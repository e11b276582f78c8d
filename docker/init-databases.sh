#!/bin/sh
# PostgreSQL's image runs this once, on a new volume. Each database gets an owner who can open no other.
set -e

create() {
    psql --quiet -v ON_ERROR_STOP=1 -v name="$1" -v password="$2" --dbname postgres <<'SQL'
CREATE ROLE :"name" LOGIN PASSWORD :'password';
CREATE DATABASE :"name" OWNER :"name";
REVOKE CONNECT ON DATABASE :"name" FROM PUBLIC;
SQL
}

create airflow "$AIRFLOW_DB_PASSWORD"
create catalog "$CATALOG_DB_PASSWORD"
create warehouse "$WAREHOUSE_DB_PASSWORD"
