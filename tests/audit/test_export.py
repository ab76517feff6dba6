"""JSON for programs, and CSV that runs nothing in a spreadsheet."""

import asyncio
import csv
import io
import json

from hypothesis import given
from hypothesis import strategies as st

from mcphost.audit import AuditRecord
from mcphost.audit.export import csv_pieces, json_pieces

TEXTS = st.text(st.sampled_from("=+-@\t\r\n;,\"' a1\x1b\u202e\uff1d"), max_size=8)


def exported(pieces, *pages):
    async def given_pages():
        for page in pages:
            yield page

    async def collect():
        return "".join([piece async for piece in pieces(given_pages())])

    return asyncio.run(collect())


def record_of(text):
    return AuditRecord(0.5, "call", "ok", "h", caller_name=text, subject=text, arguments=text, details={text: text})


@given(TEXTS)
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(text):
    output = exported(csv_pieces, [record_of(text)], [record_of("plain")])
    assert [row["subject"] == "plain" for row in csv.DictReader(io.StringIO(output, newline=""))] == [False, True]
    assert not {"\x1b", "\u202e", "\t"} & set(output)
    for separator in ",;":
        for row in csv.reader(io.StringIO(output, newline=""), delimiter=separator):
            assert not any(cell.lstrip().startswith(tuple("=+-@\uff1d")) for cell in row), output


@given(TEXTS)
def test_json_is_exact_and_cannot_steer_a_terminal(text):
    output = exported(json_pieces, [record_of(text)], [], [record_of("x")])
    first, _ = json.loads(output)
    assert (first["subject"], first["details"], first["time"]) == (text, {text: text}, "1970-01-01T00:00:00.500000Z")
    assert output.replace("\n", "").isprintable()


def test_arguments_are_an_object_unless_they_were_cut_short():
    records = [record_of(text) for text in ('{"n": 1e999, "big": 123456789012345678901234567890}', '{"a": "lo...')]
    assert [each["arguments"] for each in json.loads(exported(json_pieces, records))] == [
        {"n": "1e999", "big": 123456789012345678901234567890},
        '{"a": "lo...',
    ]


def test_no_records_still_make_a_whole_file():
    assert json.loads(exported(json_pieces, [])) == []
    assert exported(csv_pieces, []).startswith("time,action,outcome,")
