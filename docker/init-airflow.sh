#!/bin/sh
# Runs before Airflow's services, at every start. The demo is set up only where there is no folder of specs.
set -eu

airflow db migrate
(
    umask 077
    python -c 'import json, os; print(json.dumps({"admin": os.environ["ADMIN_PASSWORD"]}))' \
        >"$AIRFLOW_HOME/simple_auth_manager_passwords.json.generated"
)
if [ ! -d "$SHARDLINE_SPECS" ]; then
    python examples/flights_warehouse.py "$SHARDLINE_SPECS"
fi
