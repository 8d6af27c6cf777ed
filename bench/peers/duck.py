"""Runs a query in DuckDB. It prints the seconds of a second run, and then each row."""

import json
import sys
import time

import duckdb

connection = duckdb.connect()
connection.execute("set enable_progress_bar = false")
connection.execute(sys.argv[1]).fetchall()
started = time.perf_counter()
rows = connection.execute(sys.argv[1]).fetchall()
print(time.perf_counter() - started)
for row in rows:
    print(json.dumps(row))
