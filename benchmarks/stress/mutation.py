"""Seeded damage to JSON values and to bytes."""

import json

ODD_VALUES = [
    *(
        None,
        True,
        False,
        0,
        -1,
        1.5,
        2**64,
        -(10**400),
        1e308,
        "",
        " ",
        "0",
        "null",
        "{}",
        "[1]",
        "\0",
        "\ud800",
        "é😀",
    ),
    *("a" * 10_000, "../..", "%2e%2e", "%", "\r\nX: y", "=?base64?!?=", "2026-07-28", "2025-11-25", "initialize"),
    *([], {}, [[]], [None], {"": None}, {"type": "text"}, {"mcphost/call": {}}, {"$ref": "#"}),
    json.loads("[" * 95 + "]" * 95),
    json.loads('{"a":' * 120 + "1" + "}" * 120),
]
ODD_BYTES = [
    b"\xff",
    b"\0",
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[" * 3000,
    b"]",
    b",",
    b"1e999",
    b"\xef\xbb\xbf",
    b"%",
    b"\\ud800",
    b".",
]


def damage_value(random, value):
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        return random.choice(ODD_VALUES)
    changed = value.copy()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.15:
        del changed[key]
    else:
        changed[key] = damage_value(random, value[key])
    return changed


def damage_bytes(random, data):
    for _ in range(random.randint(1, 3)):
        start = random.randint(0, len(data))
        piece = random.choice([*ODD_BYTES, b"", random.randbytes(2), data[random.randint(0, len(data)) :][:20]])
        data = data[:start] + piece + data[start + random.choice([0, 0, 1, 5]) :]
    return data


def damage_json(random, value):
    if random.random() < 0.25:
        return damage_bytes(random, json.dumps(value).encode())
    return json.dumps(damage_value(random, value)).encode()
