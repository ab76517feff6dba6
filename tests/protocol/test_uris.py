from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.protocol.uris import UriTemplate, canonical, canonical_template, is_bare

PIECES = ["..", ".", "/", "\\", "%2e", "%2E", "%2f", "%5c", "%00", "%", "%ff", "?", "#", "&", "=", "a", "é", "q="]
awkward = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
segment = st.text(st.characters(codec="utf-8", exclude_characters="/\\\0"), min_size=1).filter(lambda s: s.strip("."))


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("x://{a}/{b}.txt", "x://1/2.txt.txt", {"a": "1", "b": "2.txt"}),
        ("x://{+path}", "x://a/b%20c", {"path": "a/b c"}),
        ("x://root{/path*}", "x://root/a/b", {"path": "a/b"}),
        ("x://{name}{.ext}", "x://a.b", {"name": "a", "ext": "b"}),
        ("x://m{;row,col}", "x://m;row=1;col=2", {"row": "1", "col": "2"}),
        ("x://s{?q,page}", "x://s?page=2&q=", {"q": "", "page": "2"}),
        ("x://s{?q}", "x://s", {}),
        ("x://s?q={q}{&page}", "x://s?q=cats&page=2", {"q": "cats", "page": "2"}),
        ("x://s?all=1{&page}", "x://s?all=1&page=2", {"page": "2"}),
        ("x://s{?q}", "x://s?other=1", None),
        ("x://s{?q}", "x://s?q=1&q=2", None),
        ("x://{a}", "x://1?b", None),
        ("x://{+path}", "x:///etc/passwd", None),
    ],
)
def test_each_operator_is_read_backwards(template, uri, values):
    assert UriTemplate(template).match(uri) == values


@pytest.mark.parametrize("template", ["x://{a", "x://a}", "x://{}", "x://{a}{b}", "x://{?q}/more", "x://{a b}"])
def test_a_template_that_cannot_be_matched_is_refused(template):
    with pytest.raises(ValueError):
        UriTemplate(template)


@given(segment, segment, st.text(st.characters(codec="utf-8")))
def test_what_a_client_expands_is_matched_back(first, second, query):
    uri = f"x://{quote(first, safe='')}/in/{quote(second, safe='')}?{urlencode({'q': query}, quote_via=quote)}"
    assert UriTemplate("x://{a}/in/{b}{?q}").match(uri) == {"a": first, "b": second, "q": query}


@given(st.sampled_from(["{v}", "{+v}", "{v*}"]), awkward)
def test_no_value_leads_out_of_its_place(expression, text):
    if values := UriTemplate(f"x://root/{expression}").match(f"x://root/{text}"):
        steps = values["v"].replace("\\", "/").split("/")
        assert steps[0] and not {".", ".."} & set(steps) and "\0" not in values["v"]
        assert len(steps) == 1 or expression != "{v}"


@given(st.text("{}+#./;?&,*:ab1", max_size=12), awkward)
def test_any_template_is_refused_or_matches_only_its_own_names(text, uri):
    try:
        template = UriTemplate(text)
    except ValueError:
        return
    assert set(template.match(uri) or {}) <= set(template.names)


def test_input_that_makes_a_pattern_backtrack_is_turned_away():
    template = UriTemplate("x://" + "-".join(f"{{+v{number}}}" for number in range(20)) + "/end")
    assert template.match("x://" + "a-" * 500_000) is None


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_the_spelling_for_mcp_clients_has_a_scheme_and_is_stable(uri):
    assert not is_bare(canonical(uri))
    assert canonical(canonical(uri)) == canonical(uri)


def test_a_template_with_no_scheme_keeps_its_variables():
    assert canonical_template("/users/{id}") == "resource://users%2F{id}"
