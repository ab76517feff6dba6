"""The key that people's accounts are encrypted with. The store never has it."""

import secrets

from mcphost.atomic_file import replace_file
from mcphost.config import Config, ConfigError
from mcphost.config.secrets import SecretReference

KEY_FILE = "accounts.key"
SHORTEST_KEY = 32


def read_master_key(config: Config) -> str:
    """Without `server.accounts_key`, one is made in the state folder, which no plugin can read. Raises ConfigError."""
    try:
        key = (config.server.accounts_key or _own_key(config)).read()
    except (ConfigError, OSError) as error:
        raise ConfigError(f"server.accounts_key: {error}") from None
    if len(key) < SHORTEST_KEY:
        raise ConfigError(f"server.accounts_key: it needs {SHORTEST_KEY} random characters: `openssl rand -hex 32`")
    return key


def _own_key(config: Config) -> SecretReference:
    if not (file := config.state_dir / KEY_FILE).exists():
        replace_file(file, secrets.token_hex(32).encode(), private=True)
    return SecretReference(file=file)
