"""From a tool's result to what a page shows of it."""

import json

from mcphost.console.trying.live import MAX_LINES, LiveReports
from mcphost.console.trying.results import MAX_PARTS, MAX_ROWS, MAX_TEXT, Image, Mention, Table, Text, show_result


def text(value):
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}


def parts(*content, **members):
    return show_result({"content": content, **members}).parts


def test_data_that_is_given_twice_is_shown_once():
    rows = [{"a": 1}, {"b": None}]
    table = Table("", ["a", "b"], [["1", ""], ["", "null"]], 2, 2)
    assert parts(text(rows), structuredContent={"result": rows}) == [table]
    assert parts(text("hello"), structuredContent={"result": "hello"}) == [Text("hello")]
    assert parts(text("two rows"), structuredContent=rows) == [Text("two rows"), table]


def test_columns_and_rows_make_a_table():
    data = {"columns": [{"name": "n", "type": "int"}], "rows": [[2**70]], "truncated": False}
    assert [(each.columns, each.rows) for each in parts(structuredContent=data)] == [
        (["n"], [[str(2**70)]]),
        (["Field", "Value"], [["truncated", "false"]]),
    ]


def test_only_an_image_type_becomes_an_image():
    kinds = ["image/PNG", "text/html", 'image/png;"']
    shown = parts(*({"type": "image", "data": "AAAA", "mimeType": each} for each in kinds))
    assert shown[0] == Image("data:image/png;base64,AAAA", "image/png, 3 bytes")
    assert [type(each) for each in shown[1:]] == [Mention, Mention]


def test_a_long_result_is_cut_and_says_so():
    assert [each.left_out for each in parts(text("x" * (MAX_TEXT + 5)), text("yz"))] == [5, 2]
    [table] = parts(structuredContent=[{"n": n} for n in range(5000)])
    assert (len(table.rows), table.row_count) == (MAX_ROWS, 5000)
    assert parts(*[text("x")] * 10_000)[MAX_PARTS:] == [Mention(f"Only the first {MAX_PARTS} parts are shown.")]
    assert type(parts(text("[" * 5000 + "]" * 5000))[0]) is Text
    assert parts(structuredContent=["x" * 2**21])[0].left_out > 2**20
    assert parts(text("A summary"), structuredContent=["x" * 2**21])[0] == Text("A summary")


def test_a_flood_of_reports_keeps_the_latest():
    reports = LiveReports()
    for number in range(1000):
        reports.send({"method": "notifications/progress", "params": {"progress": number}})
        reports.send({"method": "notifications/message", "params": {"level": "info", "data": number}})
    news = reports.take()
    assert (news["progress"]["done"], len(news["lines"]), news["lines"][-1]) == (999, MAX_LINES, "info: 999")
    assert reports.take() == {}
