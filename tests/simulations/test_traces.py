import pytest

from simulations.traces import read_round_trips, read_trace
from simulations.workload import requests
from tests.simulations.fleets import scenario


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "trace.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


def table(header, times, row="{},{}", end="\n", counts=(5, 1200, 7, 3)):
    return end.join([*header, *map(row.format, times, counts)]) + end


OFFSETS = [0, 60, 120, 300]
CLOCK = ["23:58:00", "23:59:00", "00:00:00", "00:03:00"]
DAYS = [13, 13, 14, 14]
ISO = [f"2024-01-{day}T{clock}" for day, clock in zip(DAYS, CLOCK, strict=True)]
CLEAN = table(["seconds,requests"], OFFSETS)
FORMS = {
    "clean": CLEAN,
    "no header": table([], OFFSETS),
    "crlf and a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": table(["Zeit;Anzahl"], OFFSETS, "{},0;{},0"),
    "tabs and capitals": table(["SECONDS\tREQUESTS"], OFFSETS, "{}\t{}"),
    "quotes and spaces": table(['"time", "count"'], OFFSETS, '"{}", "{}" '),
    "titles": "Load, by minute\nExported,2024-02-01\n\n" + CLEAN,
    "blank rows and a total": CLEAN.replace("\n", "\n,\n\n") + "Total,1215\n",
    "count first, and a note": table(["count,note,time"], OFFSETS, "{1},fine,{0}"),
    "thousands": table(["time,count"], OFFSETS, '{},"{:,}"'),
    "floats": table(["timestamp,value"], ISO, "{},{}.0"),
    "minutes": table(["minute,requests"], [0, 1, 2, 5]),
    "epoch seconds": table(["ts,n"], [1_700_000_000 + at for at in OFFSETS]),
    "epoch milliseconds": table(["ts,n"], [(1_700_000_000 + at) * 1000 for at in OFFSETS]),
    "zulu": table(["time,count"], ISO, "{}.0000000Z,{}"),
    "a change of offset": table(
        ["time,count"], [*(f"{at}Z" for at in ISO[:3]), "2024-01-14T01:03:00+01:00"]
    ),
    "day first": table(["time,count"], map("{}/01/2024 {}".format, DAYS, CLOCK)),
    "date and time apart": table(["date,time,count"], [at.replace("T", ",") for at in ISO]),
    "newest first": table(["time,count"], ISO[::-1], counts=(3, 7, 1200, 5)),
    "a row for each host": CLEAN.replace("0,5\n", "0,2\n0,3\n"),
    "a rate": table(["time,rps"], OFFSETS, counts=[n / 60 for n in (5, 1200, 7, 3)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_counts(saved, form):
    trace = read_trace(saved(FORMS[form]))
    assert (trace.starts.tolist(), trace.bucket) == (OFFSETS, 60)
    assert trace.counts.tolist() == pytest.approx([5, 1200, 7, 3])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(saved, encoding):
    assert read_trace(saved("Requêtes reçues\n" + CLEAN, encoding)).counts.sum() == 1215


LOG = "response_time,timestamp,bytes\n" + "".join(
    f"0.{i},2024-01-13 10:00:{at},{100 * i}\n" for i, at in enumerate(["00.5", "00.75", "09", "30"])
)


def test_a_row_a_request(saved):
    trace = read_trace(saved(LOG))
    assert (trace.starts.tolist(), trace.counts.sum()) == ([0, 0.25, 8.5, 29.5], 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows with times"),
        ("time,count\n", "no rows with times"),
        ("time,count\n0,5\n", "one time is not enough"),
        (CLEAN.replace("1200", "many"), "line 3: 'many' is not a number"),
        (CLEAN.replace("1200", "-4"), "line 3: '-4' is negative"),
        (CLEAN.replace("1200", "1.200"), "line 3: '1.200' may hold a fraction or thousands"),
        (CLEAN.replace("\n0,", "\n#REF!,"), "line 2: '#REF!' is not a time"),
        ("time,count\n01/02/2024,1\n02/02/2024,1\n", "day first or month first"),
        (table(["time,count"], CLOCK), "line 4: '00:00:00' is earlier .* add the dates"),
        (table(["time,count"], [f"{ISO[0]}Z", *ISO[1:]]), "line 3: .* UTC offset"),
        ("time,count\n45300.25,1\n45300.5,1\n", "spreadsheet's day number"),
        (table(["time,ok,failed"], OFFSETS, "{},{},1"), "'ok' or 'failed' counts requests"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_trace(saved(text))


def test_columns_can_be_named(saved):
    path = saved(table(["time,ok,failed"], OFFSETS, "{},{},1"))
    assert read_trace(path, count="OK").counts.sum() == 1215
    assert read_trace(path, count="rows").counts.sum() == 4


def played(path, duration=360, **load):
    return [r.at for r in requests(scenario({"a": {"load": {"trace": path, **load}}}, duration))]


def by_minute(times):
    return [sum(at // 60 == minute for at in times) for minute in range(6)]


def test_counts_are_played_exactly_within_their_buckets(saved):
    assert by_minute(played(saved(CLEAN))) == [5, 1200, 7, 0, 0, 3]
    times = played(saved(CLEAN), scale=10)
    assert by_minute(times) == [50, 12000, 70, 0, 0, 30]
    assert times == sorted(times)
    assert len(played(saved(CLEAN), scale=0.2)) == 243
    assert len(played(saved(CLEAN), duration=120)) == 1205


def test_shift_starts_later_in_the_trace_and_wraps_round(saved):
    assert by_minute(played(saved(CLEAN), shift="2m")) == [7, 0, 0, 3, 5, 1200]


def test_rows_are_played_at_their_own_times(saved):
    assert played(saved(LOG)) == [0, 0.25, 8.5, 29.5]


@pytest.mark.parametrize(
    "text",
    [
        "from,a,b\na,0,80.5\nb,80.5,0\n",
        "Round trips\r\n;A;B;note\r\na;0;80,5;ok\r\nb;80,5;0;ok\r\n",
        "from,a,b\na,-,80.5 ms\nb,,-\n",
    ],
)
def test_a_matrix_of_round_trips(saved, text):
    assert read_round_trips(saved(text))["a"]["b"] == 0.0805
    assert scenario({"a": {}, "b": {}}, rtt=str(saved(text))).rtt_between("b", "a") == 0.0805
