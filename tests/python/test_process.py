"""Process analysis, on real logs and against a plain calculation."""

import csv
import io
import itertools
import json
import statistics
from collections import Counter, defaultdict
from datetime import datetime
from xml.etree import ElementTree

import pytest

from processes import Annals

SVG = "{http://www.w3.org/2000/svg}"


def close(value):
    return pytest.approx(value, rel=1e-9, abs=1e-9)


def counts(found, key):
    return {one["activity"]: one[key] for one in found["activity_counts"] if one[key]}


def variants(found):
    return {tuple(variant["activities"]): variant["cases"] for variant in found["variant_counts"]}


@pytest.mark.parametrize("name", ["receipt", "roadtraffic100"])
def test_a_real_log_gives_every_expected_figure(empty, public_logs, name):
    expected, case = json.loads((public_logs / name / "expected.json").read_text()), "{case:concept:name}"
    templates = ["--stream", f"case-{case}", "--type", "{concept:name}", "--time", "{time:timestamp}"]
    empty.run("import", public_logs / name / "log.csv", *templates, "--correlation", case)
    [found] = empty.run("process", "--category", "case")

    for key in ["events", "cases", "activities", "variants"]:
        assert found[key] == expected[key]
    assert {key: found["durations"][f"{key}_seconds"] for key in ["mean", "median", "max"]} == close(
        expected["case_seconds"]
    )
    for key, theirs in [
        ("count", "activity_counts"),
        ("starts", "start_activities"),
        ("ends", "end_activities"),
    ]:
        assert counts(found, key) == expected[theirs]
    assert variants(found) == {
        tuple(variant["trace"]): variant["cases"] for variant in expected["variant_counts"]
    }
    edges = {(edge["from"], edge["to"]): edge for edge in found["edges"]}
    assert len(edges) == expected["edge_count"] == len(expected["edges"])
    for edge in expected["edges"]:
        own, figures = edges[edge["from"], edge["to"]], ["mean", "median", "min", "max", "total"]
        assert own["count"] == edge["count"]
        assert [own[f"{key}_seconds"] for key in figures] == close([edge[f"{key}_s"] for key in figures])

    ties = "select count(*) from (select time, lag(time) over (partition by correlation order by time) before from events) where time = before"
    by_name = "select count(distinct path) from (select string_agg(type, '|' order by time, type) path from events group by correlation)"
    assert empty.sql(ties) + empty.sql(by_name) == [
        (expected["tied_adjacent_pairs"],),
        (expected["variants_if_ties_by_activity_name"],),
    ]


@pytest.mark.parametrize(
    ("selection", "by"),
    [
        ("", "correlation"),
        ("category=order&category=cart&since=2026-01-05T00:00:00Z&until=2026-01-20", "correlation"),
        ("type=Placed&type=Paid&tag=eu", "stream"),
    ],
)
def test_it_agrees_with_a_plain_calculation(stocked, selection, by):
    cases, waits = defaultdict(list), defaultdict(list)
    for event in stocked.events(selection):
        cases[event.get(by, event["stream"])].append(
            (datetime.fromisoformat(event["time"]), event["position"], event["type"])
        )
    for steps in cases.values():
        steps.sort()
        for one, other in itertools.pairwise(steps):
            waits[one[2], other[2]].append((other[0] - one[0]).total_seconds())
    found = stocked.call(f"/v1/process?{selection}&case={by}&variants=100000")

    assert found["cases"] == len(cases) > 500
    assert variants(found) == Counter(tuple(step[2] for step in steps) for steps in cases.values())
    assert [(edge["from"], edge["to"]) for edge in found["edges"]] == sorted(
        waits, key=lambda path: -sum(waits[path])
    )
    for edge in found["edges"]:
        own = waits[edge["from"], edge["to"]]
        p95 = statistics.quantiles(own, n=20, method="inclusive")[-1] if len(own) > 1 else own[0]
        assert [edge[key] for key in ["count", "median_seconds", "p95_seconds"]] == close(
            [len(own), statistics.median(own), p95]
        )


def test_ties_go_by_position_across_the_cores_shares(empty):
    for step in "CBA":
        empty.append(
            *[{"stream": f"s-{n}", "type": step, "time": "2020-01-01T00:00:00Z"} for n in range(15_000)]
        )
    assert variants(empty.call("/v1/process")) == {("C", "B", "A"): 15_000}


def test_the_table_the_sheet_and_the_map_keep_names_as_text(empty, tmp_path):
    names = ["=1+1", "<script>alert(1)</script>&", "bell\a" + "x" * 200]
    steps = zip([*names, names[2]], ["00:00", "00:10", "02:10", "02:11"], strict=True)
    empty.append(*[{"stream": "a-1", "type": name, "time": f"2020-01-01T{time}:00Z"} for name, time in steps])
    table = empty.printed("process", "--format", "table").splitlines()
    assert table[0] == "Events: 4. Cases: 1. Activities: 3. Variants: 1." and "\a" not in "".join(table)
    assert table[5].startswith("2.0 h") and table[6].startswith("10 min")
    sheet = list(csv.DictReader(io.StringIO(empty.printed("process", "--format", "csv"))))
    assert (sheet[1]["from"], sheet[1]["total_seconds"]) == ("'=1+1", "600.0")

    empty.printed("process", "--to", tmp_path / "map.svg")
    picture = ElementTree.parse(tmp_path / "map.svg")
    assert names[1] in [title.text for title in picture.iter(f"{SVG}title")]
    assert not list(picture.iter(f"{SVG}script"))


def test_a_map_shows_the_frequent_paths_with_no_box_over_another(stocked):
    def draw(query):
        picture = ElementTree.fromstring(stocked.send(f"/v1/process?format=svg&{query}")[1])
        boxes = [
            [float(box.get(key)) for key in ["x", "y", "width", "height"]]
            for box in picture.iter(f"{SVG}rect")
            if box.get("class") == "activity"
        ]
        for one, other in itertools.combinations(boxes, 2):
            assert any(one[n] + one[n + 2] < other[n] or other[n] + other[n + 2] < one[n] for n in (0, 1))
        return len(boxes), len(list(picture.iter(f"{SVG}path")))

    (usual_boxes, usual_paths), (all_boxes, all_paths) = draw(""), draw("paths=100")
    assert (usual_boxes, all_boxes) == (4, 5) and draw("paths=3")[1] < usual_paths < all_paths
    assert draw("category=none") == (0, 0)


def test_it_is_held_to_the_memory_limit_and_refuses_wrong_parameters():
    annals = Annals()
    annals.environment = {"ANNALS_SQL_MEMORY": "1"}
    with annals:
        assert annals.call("/v1/process")["edges"] == []
        annals.append(*[{"stream": f"s-{n}"} for n in range(10_000)], {"stream": "few-1"})
        status, text = annals.send("/v1/process")
        assert status == 503 and "--sql-memory" in text
        assert annals.call("/v1/process?category=few")["events"] == 1
        for query in ["categry=s", "category=s-1", "since=soon", "case=type", "paths=0"]:
            assert annals.send(f"/v1/process?{query}")[0] == 400
