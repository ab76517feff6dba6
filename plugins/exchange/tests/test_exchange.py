from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from mcphost import Principal
from mcphost.testing import PluginClient, Refused

ALICE = Principal("client:1", "alice", ("exchange",))
NAMESAKE = Principal("token:1' OR '1'='1", "alice", ("exchange",))
ALPHA = {"symbol": "ALPHA-USD"}
GROUPS = {
    "exchange:market": {"list_instruments": {}, "get_ticker": ALPHA, "get_order_book": ALPHA, "get_candles": ALPHA},
    "exchange:account": {"get_balances": {}, "get_positions": {}},
    "exchange:orders": {"list_orders": {}},
}


@pytest.fixture(scope="module")
def exchange():
    with PluginClient("exchange", processes=2) as client:
        yield client


def history(exchange, principal, **filters):
    page = exchange.call("list_orders", filters, principal=principal).structured
    rest = history(exchange, principal, **filters | {"cursor": page["next_cursor"]}) if page["next_cursor"] else []
    return page["orders"] + rest


@pytest.mark.parametrize("scope", GROUPS)
def test_a_scope_opens_its_own_group_of_labelled_samples(exchange, scope):
    caller = Principal("client:2", "bob", (scope,))
    assert exchange.tools(principal=caller).keys() == GROUPS[scope].keys()
    for needed, tools in GROUPS.items():
        for tool, arguments in tools.items():
            if needed == scope:
                assert "sample data" in exchange.call(tool, arguments, principal=caller).structured["notice"]
            else:
                with pytest.raises(Refused) as refusal:
                    exchange.call(tool, arguments, principal=caller)
                assert refusal.value.reason == "insufficient_scope"


@pytest.mark.parametrize("tool", ["get_balances", "get_positions", "list_orders"])
def test_an_account_follows_the_id_and_not_the_name(exchange, tool):
    own = exchange.call(tool, principal=ALICE).structured
    assert exchange.call(tool, principal=NAMESAKE).structured != own
    assert exchange.call(tool, principal=Principal(ALICE.id, "renamed", ALICE.scopes)).structured == own
    with pytest.raises(Refused, match="account"):
        exchange.call(tool, {"account": ALICE.id}, principal=NAMESAKE)


def test_anothers_cursor_pages_only_the_callers_own_orders(exchange):
    cursor = exchange.call("list_orders", {"limit": 10}, principal=ALICE).structured["next_cursor"]
    assert history(exchange, NAMESAKE, cursor=cursor) == history(exchange, NAMESAKE)[10:]
    assert history(exchange, NAMESAKE, cursor=cursor) != history(exchange, ALICE, cursor=cursor)


def test_filtered_pages_hold_each_matching_order_once(exchange):
    everything = history(exchange, ALICE, limit=60)
    assert [order["number"] for order in everything] == list(range(120, 0, -1))
    filters = {"symbol": "BETA-USD", "side": "buy", "status": "filled"}
    wanted = [order for order in everything if filters.items() <= order.items()]
    assert len(wanted) > 3 and history(exchange, ALICE, limit=3, **filters) == wanted
    assert history(exchange, ALICE, since=everything[50]["placed"], until=everything[20]["placed"]) == everything[21:51]


def test_balances_follow_from_orders_to_the_last_digit(exchange):
    traded, reserved = defaultdict(Decimal), defaultdict(Decimal)
    for order in history(exchange, ALICE):
        base, quantity = order["symbol"].removesuffix("-USD"), Decimal(order["quantity"])
        cost, sign = quantity * Decimal(order["price"]), 1 if order["side"] == "buy" else -1
        if order["status"] == "filled":
            traded[base] += sign * quantity
            traded["USD"] -= sign * cost
        elif order["status"] == "open":
            reserved["USD" if sign > 0 else base] += cost if sign > 0 else quantity
    balances = exchange.call("get_balances", principal=ALICE).structured["balances"]
    assert len(balances) == 4
    for balance in balances:
        asset, total = balance["asset"], Decimal(balance["total"])
        assert (total - traded[asset]) % 1_000_000 == 0 if asset == "USD" else total == traded[asset]
        assert Decimal(balance["available"]) == total - reserved[asset] >= 0


def test_ticker_book_and_candles_agree(exchange):
    gamma = {"symbol": "GAMMA-USD"}
    ticker, book = (exchange.call(tool, gamma).structured for tool in ("get_ticker", "get_order_book"))
    hours = exchange.call("get_candles", gamma).structured["candles"]
    (day,) = exchange.call("get_candles", gamma | {"interval": "1d", "limit": 1}).structured["candles"]
    assert ticker["last"] == day["close"] == hours[-1]["close"]
    assert ticker["high_24h"] == day["high"] == max((hour["high"] for hour in hours), key=Decimal)
    assert Decimal(day["volume"]) == sum(Decimal(hour["volume"]) for hour in hours)
    assert Decimal(book["bids"][0]["price"]) < Decimal(ticker["last"]) < Decimal(book["asks"][0]["price"])
    assert exchange.call("list_instruments").structured["instruments"][2]["price_step"] == "0.00000001"


def test_overlapping_first_calls_open_one_account(exchange):
    newcomer = Principal("client:3", "carol", ("exchange",))
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: exchange.call("get_balances", principal=newcomer), range(8)))
    assert len({reply.text for reply in replies}) == 1 and not replies[0].is_error


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("get_ticker", {"symbol": "BTC"}, "ALPHA-USD, BETA-USD"),
        ("list_orders", {"symbol": "' OR 1 --"}, "ALPHA-USD"),
        ("list_orders", {"since": "2025-12-09T00:00:00Z", "until": "2025-12-01T00:00:00Z"}, "swap"),
    ],
)
def test_a_bad_argument_is_explained(exchange, tool, arguments, advice):
    reply = exchange.call(tool, arguments)
    assert reply.is_error and advice in reply.text


@pytest.mark.parametrize(
    ("name", "value"), [("cursor", "1 OR 1"), ("cursor", "9" * 30), ("since", "2025-12-01T00:00:00")]
)
def test_a_malformed_argument_is_refused_by_name(exchange, name, value):
    with pytest.raises(Refused, match=name):
        exchange.call("list_orders", {name: value})


def test_a_plain_date_means_its_start_in_utc(exchange):
    found = history(exchange, ALICE, since="2025-12-05", until="2025-12-09")
    assert found
    assert found == history(exchange, ALICE, since="2025-12-05T00:00:00Z", until="2025-12-09T00:00:00Z")
