import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.protocol.errors import Refusal
from mcphost.protocol.headers import check_param_headers, declared_param_headers, mirrored_headers
from mcphost.transport.http.responses import accepted_forms

DECLARED = [("mcp-param-v", ("outer", "v"))]
values = st.text(st.characters(codec="utf-8")) | st.integers(-(2**53), 2**53) | st.booleans()


def written(value):
    return str(value).lower() if isinstance(value, bool) else str(value)


def encoded(value):
    return f"=?base64?{base64.b64encode(written(value).encode()).decode()}?="


def agrees(header, value):
    try:
        check_param_headers({"mcp-param-v": header}, DECLARED, {"outer": {"v": value}})
    except Refusal:
        return False
    return True


@given(values, values)
def test_an_encoded_header_agrees_with_its_own_value_and_no_other_text(value, other):
    assert agrees(encoded(value), value)
    assert agrees(encoded(other), written(value)) == (written(other) == written(value))


@pytest.mark.parametrize(
    ("header", "value"),
    [("1", True), ("True", True), ("true", 1), ("1.5", 1), ("é", "é"), ("=?base64?YQ?=", "a"), ("[]", []), ("", None)],
)
def test_a_near_miss_is_a_mismatch(header, value):
    assert not agrees(header, value)


def annotated(name="V", kind="string"):
    return {"type": kind, "x-mcp-header": name}


@pytest.mark.parametrize(
    "properties",
    [
        {"a": annotated("")},
        {"a": annotated("Two Words")},
        {"a": annotated(kind="number")},
        {"a": annotated("Same"), "b": annotated("sAME")},
        {"a": {"items": annotated()}},
        {"a": {"anyOf": [annotated()]}},
    ],
)
def test_an_annotation_that_the_specification_forbids_is_refused(properties):
    with pytest.raises(ValueError, match="x-mcp-header"):
        declared_param_headers({"properties": properties})


RANGES = ["application/json", "application/*", "text/event-stream", "text/*", "*/*", "text/html"]


@given(
    st.dictionaries(st.sampled_from(RANGES), st.sampled_from([None, "0", "0.0", "0.001", "0.5", "1"]), min_size=1),
    st.sampled_from(["", " ", "\t"]),
    st.sampled_from([str, str.upper]),
)
def test_the_most_particular_range_decides_what_is_accepted(qualities, space, case):
    def is_accepted(*ranges):
        return next((float(qualities[each] or 1) > 0 for each in ranges if each in qualities), False)

    header = f",{space}".join(name + (f"{space};{space}q={q}" if q else "") for name, q in qualities.items())
    assert accepted_forms(case(header)) == (
        is_accepted("application/json", "application/*", "*/*"),
        is_accepted("text/event-stream", "text/*", "*/*"),
        is_accepted("text/event-stream"),
    )


@given(values | st.sampled_from(["=?base64?YQ==?=", " a", "a\r\nb: c", 2.0]))
def test_a_header_that_a_client_writes_is_plain_text_and_agrees_with_its_argument(value):
    header = mirrored_headers("tools/call", {"arguments": {"outer": {"v": value}}}, DECLARED)["mcp-param-v"]
    assert header.isascii() and header.isprintable() and header == header.strip()
    assert agrees(header, value)
