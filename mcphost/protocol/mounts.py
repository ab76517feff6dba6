"""The scopes of a plugin that is mounted under another name."""


def moved_scope(scope: str, old: str, new: str) -> str:
    """`old` and `old:x` become `new` and `new:x`. Any other scope stays."""
    first, colon, rest = scope.partition(":")
    return new + colon + rest if first == old else scope


def scopes_as_declared(held: tuple[str, ...], original: str, mount: str) -> tuple[str, ...]:
    """A caller's scopes for the plugin's own checks, which know only its `original` name."""
    kept = (scope for scope in held if mount == original or scope.partition(":")[0] != original)
    return tuple(moved_scope(scope, mount, original) for scope in kept)
