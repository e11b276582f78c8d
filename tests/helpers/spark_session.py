"""Runs each line of its input as Python beside a local Spark session, and prints the result as a line of JSON.

It runs in an environment that has PySpark alone.
"""

import json
import sys

from pyspark.sql import SparkSession

SETTINGS = {
    "spark.jars": sys.argv[1],
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "UTC",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}

spark = SparkSession.builder.master("local[2]").config(map=SETTINGS).getOrCreate()
for line in sys.stdin:
    print("result", json.dumps(eval(line), default=str), flush=True)
