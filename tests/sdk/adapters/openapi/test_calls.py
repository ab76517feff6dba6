"""Calls through a running host: what the API receives, and what the caller gets back."""

import base64
import email
import email.policy
import json
import threading
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rest_api import description, json_body
from tests.support.server import WAIT_SECONDS, Server, reply_of

SECRET, QUERY_KEY, COOKIE_KEY = "bearer-0123456789", "query/0123456789", "cookie-0123456789"
URL_KEY = "4f9a1c77e2b8d306"
MOST_BYTES = 200_000
TEXT, FILE, JSON = {"type": "string"}, {"type": "string", "format": "binary"}, {"Content-Type": "application/json"}
COLORS = ["blue", ["blue", "black"], {"R": 100, "G": 200}]
# The examples of the specification, for each of COLORS.
STYLES = {
    ("path", "simple", False): ["blue", "blue,black", "R,100,G,200"],
    ("path", "simple", True): ["blue", "blue,black", "R=100,G=200"],
    ("path", "label", False): [".blue", ".blue,black", ".R,100,G,200"],
    ("path", "label", True): [".blue", ".blue.black", ".R=100.G=200"],
    ("path", "matrix", False): [";color=blue", ";color=blue,black", ";color=R,100,G,200"],
    ("path", "matrix", True): [";color=blue", ";color=blue;color=black", ";R=100;G=200"],
    ("query", "form", False): ["color=blue", "color=blue,black", "color=R,100,G,200"],
    ("query", "form", True): ["color=blue", "color=blue&color=black", "R=100&G=200"],
    ("query", "spaceDelimited", False): ["color=blue", "color=blue%20black", "color=R%20100%20G%20200"],
    ("query", "pipeDelimited", False): ["color=blue", "color=blue%7Cblack", "color=R%7C100%7CG%7C200"],
    ("query", "deepObject", True): [
        "color=blue",
        "color%5B0%5D=blue&color%5B1%5D=black",
        "color%5BR%5D=100&color%5BG%5D=200",
    ],
    ("header", "simple", False): ["blue", "blue,black", "R,100,G,200"],
    ("header", "simple", True): ["blue", "blue,black", "R=100,G=200"],
    ("cookie", "form", False): ["color=blue", "color=blue,black", "color=R,100,G,200"],
}


def parameter(name, location, **members):
    return {"name": name, "in": location, **members}


def operation(name, *parameters, **members):
    return {"operationId": name, "parameters": parameters, **members}


def paths():
    found = {}
    for place, style, explode in STYLES:
        name, declared = f"{place}_{style}_{explode}", parameter("color", place, style=style, explode=explode)
        found[f"/{name}/{{color}}" if place == "path" else f"/{name}"] = {"get": operation(name, declared)}
    reserved = [parameter(name, "header") for name in ("Authorization", "host", "X_Tenant", "X-HTTP-Method-Override")]
    search = operation(
        "search",
        *(*reserved, parameter("key", "query"), parameter("sid", "cookie"), parameter("X-Trace", "header")),
        *(parameter("more", "query"), parameter("page[size]", "query", schema={"type": "integer"})),
        *(
            parameter("next", "query", allowReserved=True),
            parameter("where", "query", content={"application/json": {}}),
        ),
    )
    form = {
        "properties": {"name": TEXT, "tags": {"type": "array"}, "meta": {"type": "object"}, "doc": {"type": "object"}}
    }
    upload = {"properties": form["properties"] | {"files": {"type": "array", "items": FILE}}}
    deep = {"meta": {"style": "deepObject", "explode": True}}
    return found | {
        "/items/{id}/tail": {
            "parameters": [parameter("id", "path", schema=TEXT), parameter("id", "query", schema=TEXT)],
            "get": operation("get_item"),
            "put": operation(
                "put_item",
                parameter("id", "query", schema={"type": "integer"}),
                **json_body({"properties": {"id": {"type": "integer"}, "note": TEXT | {"nullable": True}}}),
            ),
        },
        "/search": {"get": search},
        "/form": {"post": operation("form", **json_body(form, "application/x-www-form-urlencoded", encoding=deep))},
        "/upload": {"post": operation("upload", **json_body(upload, "multipart/form-data", encoding=deep))},
        "/image": {"put": operation("image", **json_body(FILE, "image/*"))},
        "/text": {"put": operation("text", **json_body(TEXT, "text/plain"))},
        "/list": {"put": operation("list", **json_body({"type": "array"}, required=False))},
        "/reply": {
            "get": operation(
                "reply", responses={"200": json_body({"required": ["id"], "type": "object"})["requestBody"]}
            ),
            "trace": operation("trace"),
        },
    }


@pytest.fixture(scope="module")
def host(api, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rest")
    keys = {
        place: {"type": "apiKey", **parameter(name, place)} for name, place in [("key", "query"), ("sid", "cookie")]
    }
    (file := folder / "shop.json").write_text(json.dumps(description(paths(), components={"securitySchemes": keys})))
    headers = {"Authorization": {"env": "SHOP_AUTH"}, "X-Tenant": "acme", "key": QUERY_KEY, "sid": COOKIE_KEY}
    with_user = api.url.replace("//", "//me:pa55%2Fword99@")
    plugins = {
        "shop": {"openapi": str(file), "url": f"{api.url}/v1/", "headers": headers},
        "in_url": {"openapi": str(file), "url": f"{with_user}/v1?more={URL_KEY}&v=2024-01-01", "prefix": "in_url_"},
        "hasty": {"openapi": str(file), "url": f"{api.url}/v1", "prefix": "hasty_", "timeout_seconds": 3},
    }
    config = {"plugins": plugins, "server": {"max_result_bytes": MOST_BYTES}}
    with Server(folder, config=config, env={"SHOP_AUTH": f"Bearer {SECRET}"}) as server:
        yield server


@pytest.fixture(scope="module")
def call(host):
    client = host.client("stateless")
    return lambda tool, /, **arguments: reply_of(client.call(tool, **arguments))


@pytest.fixture(scope="module")
def sent(api, call):
    def send(tool, /, **arguments):
        api.received.clear()
        assert not call(tool, **arguments)["result"].get("isError")
        [request] = api.received
        request.target = request.target.removeprefix("/v1").removesuffix("key=query%2F0123456789").rstrip("?&")
        return request

    return send


@pytest.fixture
def answered(api, call):
    def answer(*reply):
        api.replies["/v1/reply"] = reply
        return call("reply")

    return answer


@pytest.mark.parametrize(("case", "expected"), STYLES.items(), ids=str)
def test_each_style_is_written_as_the_specification_shows(sent, case, expected):
    name = "_".join(map(str, case))
    for value, text in zip(COLORS, expected, strict=True):
        request = sent(name, color=value)
        written = {"header": request.headers["color"], "cookie": request.headers["Cookie"].partition("; ")[2]}
        assert written.get(case[0], request.target[len(name) + 2 :]) == text


@settings(max_examples=40)
@given(st.text("/?#%.\\ 2eé\n;", min_size=1).filter(lambda text: text not in (".", "..")))
def test_a_path_value_stays_in_its_segment(sent, value):
    _, first, segment, last = sent("get_item", id__path=value).target.split("/")
    assert (first, unquote(segment), last, {*"?#\\;"} & {*segment}) == ("items", value, "tail", set())


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        *(("get_item", {"id__path": value}, "id__path: a value in the path cannot") for value in ("", ".", "..")),
        ("path_label_False", {"color": "."}, "a value in the path cannot"),
        ("search", {"X-Trace": "a\r\nHost: other"}, "X-Trace: a header cannot hold line breaks"),
        ("search", {"more": {"key": "mine"}}, "the key key cannot be set"),
        ("search", {"Authorization": "mine"}, "Authorization"),
        ("upload", {"files": ["not base64!"]}, "this is not base64"),
        ("upload", {"files": [{"text": "", "filename": "a\r\nb"}]}, "control characters"),
    ],
)
def test_a_value_that_cannot_be_sent_safely_is_refused(api, call, tool, arguments, cause):
    api.received.clear()
    assert cause in json.dumps(call(tool, **arguments))
    assert api.received == []


def test_credentials_go_where_the_description_says_and_are_no_arguments(host, api, call):
    tools = {tool["name"]: tool for tool in host.client().result("tools/list")["tools"]}
    assert list(tools["search"]["inputSchema"]["properties"]) == ["X-Trace", "more", "page_size", "next", "where"]
    call("search", page_size=2.0, next="/a?b&key=1#%41%", where={"a": [1]})
    request = api.received[-1]
    query = "page%5Bsize%5D=2&next=/a?b%26key%3D1%23%41%25&where=%7B%22a%22%3A%5B1%5D%7D&key=query%2F0123456789"
    assert request.target == f"/v1/search?{query}"
    headers = [request.headers.get_all(name) for name in ("Authorization", "X-Tenant", "Cookie", "key", "sid")]
    assert headers == [[f"Bearer {SECRET}"], ["acme"], [f"sid={COOKIE_KEY}"], None, None]


def test_one_name_in_three_places_and_large_integers(sent):
    request = sent("put_item", id__path="p", id__query=2**70 + 1, id=2**64 + 1, note=None)
    assert (request.method, request.target) == ("PUT", f"/items/p/tail?id={2**70 + 1}")
    assert json.loads(request.body) == {"id": 2**64 + 1, "note": None}


@pytest.mark.parametrize(
    ("tool", "arguments", "media_type", "body"),
    [
        ("put_item", {"id__path": "p"}, "application/json", b"{}"),
        ("list", {"body": [1]}, "application/json", b"[1]"),
        ("list", {}, None, b""),
        ("text", {"body": "é"}, "text/plain; charset=utf-8", "é".encode()),
        ("image", {"body": "AP8=", "content_type": "image/png"}, "image/png", b"\0\xff"),
        (
            "form",
            {"name": "a&b +", "tags": [1, True], "meta": {"k": ["v"]}, "doc": {"a": 1}},
            "application/x-www-form-urlencoded",
            b"name=a%26b%20%2B&tags=1&tags=true&meta%5Bk%5D%5B0%5D=v&doc=%7B%22a%22%3A1%7D",
        ),
    ],
)
def test_bodies(sent, tool, arguments, media_type, body):
    request = sent(tool, **arguments)
    assert (request.headers["Content-Type"], request.body) == (media_type, body)


def test_a_multipart_body(sent):
    files = ["AP8=", {"text": "a,b", "filename": 'my "é".csv'}]
    request = sent("upload", name="é", tags=[1, 2], meta={"k": "v w"}, doc={"a": 1}, files=files)
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    parts = [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in email.message_from_bytes(head + request.body, policy=email.policy.HTTP).iter_parts()
    ]
    assert parts == [
        ("name", None, "text/plain", "é".encode()),
        ("tags", None, "text/plain", b"1"),
        ("tags", None, "text/plain", b"2"),
        ("meta[k]", None, "text/plain", b"v w"),
        ("doc", None, "application/json", b'{"a":1}'),
        ("files", "files", "application/octet-stream", b"\0\xff"),
        ("files", 'my "é".csv', "text/csv", b"a,b"),
    ]


@pytest.mark.parametrize(
    ("reply", "text", "data"),
    [
        ((200, JSON, b'{\n "id": 18446744073709551617}\n'), '{"id":18446744073709551617}', {"id": 2**64 + 1}),
        ((200, JSON, b'\xef\xbb\xbf["strays"]'), '["strays"]', ["strays"]),
        ((200, JSON, b'{"cut": '), '{"cut": ', None),
        ((200, JSON, b"[1e999]"), "[1e999]", None),
        ((200, JSON, b"[" * 5000 + b"]" * 5000), "[" * 5000 + "]" * 5000, None),
        ((200, JSON, b"null"), "null", None),
        ((200, {}, b"plain"), "plain", None),
        ((200, {"Content-Type": "text/html; charset=latin-1"}, b"\xe9"), "é", None),
        ((204, {}, b""), "HTTP 204 No Content", None),
        ((200, JSON, b'["%s"]' % (b"a" * 150_000)), '["%s"]' % ("a" * 150_000), None),
    ],
    ids=range(10),
)
def test_a_reply_is_passed_on_whatever_its_description_says(answered, reply, text, data):
    result = answered(*reply)["result"]
    assert (result["content"], result.get("structuredContent")) == ([{"type": "text", "text": text}], data)
    assert not result.get("isError")


def test_binary_replies(answered):
    image, other = (
        answered(200, {"Content-Type": kind}, b"\0\xff")["result"]["content"][0]
        for kind in ("image/png", "application/pdf")
    )
    assert (image["type"], other["resource"]["mimeType"]) == ("image", "application/pdf")
    assert base64.b64decode(image["data"]) == base64.b64decode(other["resource"]["blob"]) == b"\0\xff"


def test_a_link_to_the_next_page_is_shown_without_the_key(answered):
    link = "/reply?page=2&key=query%2F0123456789"
    result = answered(200, JSON | {"Link": f"<{link}>"}, json.dumps({"next": link}).encode())["result"]
    assert result["structuredContent"] == {"next": "/reply?page=2&key=[hidden]"}
    assert result["content"][1]["text"] == "Link: </reply?page=2&key=[hidden]>"


def test_a_reply_that_repeats_the_credentials_is_shown_without_them(answered):
    body = json.dumps([f"Bearer {SECRET}", QUERY_KEY, f"sid={COOKIE_KEY}", "acme"]).replace("/", r"\/")
    result = answered(200, JSON, body.encode())["result"]
    assert result["structuredContent"] == ["Bearer [hidden]", "[hidden]", "sid=[hidden]", "acme"]


def test_a_key_in_the_urls_query_is_hidden_and_cannot_be_given_again(api, call):
    link = f"/reply?more={URL_KEY}&v=2024-01-01"
    api.replies["/v1/reply"] = 200, JSON | {"Link": link}, json.dumps([link]).encode()
    result = json.dumps(call("in_url_reply"))
    assert api.received[-1].target == f"/v1{link}"
    assert result.count("/reply?more=[hidden]&v=2024-01-01") == 3
    api.received.clear()
    assert "more" in json.dumps(call("in_url_search", more="mine"))
    assert api.received == []


@pytest.mark.parametrize("status", [200, 403])
def test_the_user_in_a_url_outlasts_a_redirect_and_is_hidden(api, call, status):
    basic = f"Basic {base64.b64encode(b'me:pa55/word99').decode()}"
    api.replies["/v1/reply"] = 307, {"Location": f"{api.url}/v1/moved"}, b""
    api.replies["/v1/moved"] = status, {}, f"{basic} pa55/word99".encode()
    assert call("in_url_reply")["result"]["content"][0]["text"].endswith("Basic [hidden] [hidden]")
    assert (api.received[-1].target, api.received[-1].headers["Authorization"]) == ("/v1/moved", basic)


@pytest.mark.parametrize(
    ("value", "written"), [("a@b.c/d==%41", "a@b.c/d==%41"), ('a; b="é"', "a%3B%20b=%22%C3%A9%22")]
)
def test_a_cookie_is_escaped_only_where_it_must_be(sent, value, written):
    assert sent("cookie_form_False", color=value).headers["Cookie"].endswith(f"; color={written}")


@pytest.mark.parametrize("body", [b"a" * (MOST_BYTES + 1), b"\1" * (MOST_BYTES // 2)], ids=["read", "escaped"])
def test_a_reply_past_the_limit_says_that_the_request_succeeded(answered, body):
    result = answered(200, {"Content-Type": "text/plain"}, body)["result"]
    assert result["isError"]
    assert result["content"][0]["text"].startswith("The request succeeded (HTTP 200 OK), but a result may have 200000")


def test_a_4xx_is_a_bounded_tool_error_without_credentials(answered):
    body = f"bad name; {SECRET} {QUERY_KEY} {COOKIE_KEY} ".ljust(4015) + SECRET + "x" * 10**6
    result = answered(429, {"Retry-After": "7"}, body.encode())["result"]
    text = result["content"][0]["text"]
    assert result["isError"] and len(text) < 4100 and "bearer" not in text
    assert text.startswith("HTTP 429 Too Many Requests (Retry-After: 7): bad name; [hidden] [hidden] [hidden]")


@pytest.mark.parametrize("status", [401, 500, 503])
def test_a_401_or_a_5xx_is_for_the_operator(host, answered, status):
    assert "table" not in json.dumps(reply := answered(status, {}, f"no table {SECRET}".encode()))
    assert "Internal" in json.dumps(reply)
    host.wait_for_log("incident", exception=lambda text: f"HTTP {status}" in str(text) and "no table [hidden]" in text)


def test_a_call_that_times_out_closes_its_connection(api, call):
    closed = threading.Event()
    api.replies["/v1/reply"] = lambda handler: handler.rfile.read(1) or closed.set()
    assert "time" in json.dumps(call("hasty_reply")).lower()
    assert closed.wait(WAIT_SECONDS)


def test_only_get_is_within_the_read_scope(host):
    token = host.cli_json("tokens", "create", "reader", "--scope", "shop:read")["token"]
    tools = host.client("stateless", token).result("tools/list")["tools"]
    assert {tool["name"] for tool in tools} == {
        item["get"]["operationId"] for item in paths().values() if "get" in item
    }
    assert all(tool["annotations"]["readOnlyHint"] for tool in tools)


def test_an_operation_that_is_held_back_is_logged(host):
    assert any("tool trace (TRACE /reply) is held back" in json.dumps(record) for record in host.log)
