"""How large a value can be checked against a schema on the event loop, whatever that value holds.

A schema's weight bounds the steps that the validator takes for one JSON value, where a step is about one dictionary
lookup. A schema with no such bound, or one that is slow to compile, is only ever used in a worker process.
"""

import math
import re
from urllib.parse import unquote

import msgspec

from mcphost.protocol.subschemas import Schema, subschemas

MAX_LOOP_BYTES = 256 * 2**10  # however simple the schema, since the value must also be decoded
_STEPS = 4_000_000  # A value takes two bytes or more, so one check on the loop takes at most half this many steps.
_MAX_SCHEMA_BYTES = 32 * 2**10
_MAX_COMPILED_WEIGHT = 20_000

# Each value meets at most one schema below these keywords. Below the next ones it may meet them all.
_ONE_FOR_EACH_VALUE = ("properties", "additionalProperties", "items", "prefixItems", "additionalItems")
_APPLIED_IN_PLACE = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"),
    *("contains", "patternProperties", "propertyNames"),
)
_NOT_APPLIED = ("$defs", "definitions")
_UNBOUNDED = ("$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems")
# Unique items may be compared in pairs, and multiples may be worked out with fractions.
_SLOW_KEYWORDS = {"uniqueItems": 2000, "multipleOf": 1000, "contentMediaType": 20}
_LISTING_KEYWORDS = ("properties", "required", "dependentRequired", "dependencies")
_LIGHT_KEYWORDS = frozenset(["type", "description", "default", "format"])  # Most schemas have no others.
_BACKTRACKING = re.compile(r"\(\?<?[=!>]|\(\?[(P]|\\[1-9kgGKbB]|[*+?}]\+")
_REPETITION = re.compile(r"(\)?)\{(?:\d*,)?(\d{1,9}),?\}")


def loop_bytes(schema: Schema, schema_bytes: int) -> int:
    """The size of the largest JSON text that may be checked on the loop. With 0, the host never compiles the schema."""
    if schema_bytes > _MAX_SCHEMA_BYTES:
        return 0
    scale = _Scale(schema)
    try:
        weight = scale.weigh(schema)
    except (RecursionError, TypeError, AttributeError):  # a reference may lead to what no metaschema has checked
        return 0
    return min(int(_STEPS / weight), MAX_LOOP_BYTES) if scale.compiled_weight <= _MAX_COMPILED_WEIGHT else 0


class _Scale:
    def __init__(self, root: Schema) -> None:
        self.compiled_weight = 0.0  # of every schema weighed, each once
        self._root = root
        self._weights: dict[int, float] = {}

    def weigh(self, schema: Schema) -> float:
        if id(schema) not in self._weights:
            self._weights[id(schema)] = math.inf  # so that a schema which refers to itself has no bound
            self._weights[id(schema)] = self._weigh_anew(schema)
        return self._weights[id(schema)]

    def _weigh_anew(self, schema: Schema) -> float:
        if _LIGHT_KEYWORDS.issuperset(schema):
            self.compiled_weight += 1
            return 1
        changes_base = schema is not self._root and any(isinstance(schema.get(key), str) for key in ("$id", "id"))
        if changes_base or not schema.keys().isdisjoint(_UNBOUNDED):
            return math.inf
        patterns = [schema.get("pattern", ""), *schema.get("patternProperties", ())]
        own = 1 + sum(map(_pattern_weight, patterns)) + sum(len(schema.get(key, ())) for key in _LISTING_KEYWORDS)
        own += sum(len(msgspec.json.encode(schema[key])) / 8 for key in ("enum", "const") if key in schema)
        self.compiled_weight += own + 10 * sum(map(_pattern_weight, patterns))
        own += sum(weight for key, weight in _SLOW_KEYWORDS.items() if schema.get(key))
        heaviest_member = 0.0
        for inner, steps in subschemas(schema):
            if steps[0] in _ONE_FOR_EACH_VALUE:
                heaviest_member = max(heaviest_member, self.weigh(inner))
            elif steps[0] in _NOT_APPLIED:
                self.weigh(inner)
            elif steps[0] in _APPLIED_IN_PLACE:
                own += self.weigh(inner)
        return own + heaviest_member + (self._weigh_target(schema["$ref"]) if "$ref" in schema else 0)

    def _weigh_target(self, reference: str) -> float:
        if not reference.startswith("#/"):
            return math.inf
        target = self._root
        try:
            for step in unquote(reference[2:]).split("/"):
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return math.inf
        return self.weigh(target) if isinstance(target, dict) else 1


def _pattern_weight(pattern: str) -> float:
    """Without backtracking, a match takes at most the compiled pattern's length for each character."""
    if _BACKTRACKING.search(pattern):
        return math.inf
    length, copies = len(pattern), 1.0
    for follows_group, count in _REPETITION.findall(pattern):
        if follows_group:
            copies *= max(1, int(count))
        else:
            length += int(count)
    return length * copies
