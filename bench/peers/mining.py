"""Finds a log's process map with pm4py. It prints the seconds after the log is loaded, and then each edge."""

import json
import sys
import time

import pandas  # type: ignore[import-untyped]
import pm4py  # type: ignore[import-not-found]

path, work = sys.argv[1:]
log = pandas.read_csv(path)
log["time:timestamp"] = pandas.to_datetime(log["time:timestamp"], unit="ms", utc=True)
log = pm4py.format_dataframe(log)

started = time.perf_counter()
counts = pm4py.discover_dfg(log)[0]
waits = pm4py.discover_performance_dfg(log)[0]
if work == "all":
    pm4py.get_variants(log)
    pm4py.get_all_case_durations(log)
print(time.perf_counter() - started)
for (source, target), count in counts.items():
    mean = float(waits[source, target]["mean"])
    print(json.dumps({"from": source, "to": target, "count": int(count), "mean_seconds": mean}))
