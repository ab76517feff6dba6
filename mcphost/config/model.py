"""Every setting, with its default. docs/configuration.md describes each."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import quote

from pydantic import Field, PrivateAttr, StringConstraints, model_validator

from mcphost.config import fields
from mcphost.config.approvals import ApprovalConfig
from mcphost.config.audit import AuditConfig
from mcphost.config.console import ConsoleConfig
from mcphost.config.fields import Count, FilePath, Seconds, Section, Text
from mcphost.config.plugin import PLUGIN_NAME, PluginConfig
from mcphost.config.roles import Name, RoleConfig, Scope, ToolSetConfig
from mcphost.config.secrets import SecretReference, references_in
from mcphost.config.sign_in import NamedSecret, SignInConfig
from mcphost.config.tasks import TasksConfig
from mcphost.protocol.principal import SCOPE_PATTERN

SYSTEM_FILE = Path("/etc/mcphost/mcphost.toml")
SYSTEM_STATE = Path("/var/lib/mcphost")

PublicMethod = Literal["initialize", "ping", "tools/list", "resources/list", "resources/templates/list", "prompts/list"]
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class ServerConfig(Section):
    host: fields.ListenAddress = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 9292
    share_port: bool = False
    endpoint: fields.Endpoint = "/_mcp"
    public_url: fields.Origin | None = None
    state_dir: FilePath | None = None
    pin_file: FilePath | None = None
    accounts_key: NamedSecret | None = Field(default=None, repr=False)
    streaming: bool = True
    validation: bool = True
    allowed_hosts: list[fields.HostName] = []
    allowed_origins: list[fields.Origin] = []
    trusted_proxies: list[fields.Network] = []
    pass_headers: list[fields.PassedHeader] = []
    ignore_arguments: list[Text] = []
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    max_body_bytes: Count = 4 * 2**20
    max_header_bytes: Count = 32 * 2**10
    max_result_bytes: Count = 16 * 2**20
    max_connections: Count = 10_000
    max_streams: Count = 1000
    read_seconds: Seconds = 30
    idle_seconds: Seconds = 75
    drain_seconds: Seconds = 30
    input_seconds: Seconds = 600

    @property
    def worker_bytes(self) -> int:
        """The memory that one check may take in a worker process. Ordinary data takes eight times its size."""
        return 10 * max(self.max_result_bytes, self.max_body_bytes, 16 * 2**20)

    @model_validator(mode="after")
    def _tls_is_a_pair(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key go together")
        return self


class AuthConfig(Section):
    token_env: list[fields.VariableName] = []
    token_hashes: list[fields.Digest] = []
    public_methods: list[PublicMethod] = []
    allow_unauthenticated: bool = False


class IssuerConfig(Section):
    issuer: Text
    audience: Text
    jwks_url: fields.KeyUrl
    algorithms: Annotated[list[Algorithm], Field(min_length=1)] = ["RS256", "ES256"]
    groups_claim: Text | None = None
    scope_prefix: Annotated[str, StringConstraints(pattern=f"^({SCOPE_PATTERN})?$")] = ""
    scopes_supported: list[Scope] | None = None

    @property
    def id_prefix(self) -> str:
        """Of its subjects' principals. Quoting leaves no "#" in the issuer, so no two subjects get one id."""
        return f"jwt:{quote(self.issuer, safe=':/')}#"


class OAuthConfig(Section):
    enabled: bool = False
    token_seconds: Count = 3600
    issuers: list[IssuerConfig] = []
    sign_in: SignInConfig | None = None

    @model_validator(mode="after")
    def _issuers_are_usable(self) -> Self:
        if self.issuers and not self.enabled:
            raise ValueError("issuers need enabled = true")
        if self.sign_in and not self.enabled:
            raise ValueError("sign_in needs enabled = true")
        if len({entry.issuer for entry in self.issuers}) < len(self.issuers):
            raise ValueError("an issuer is listed twice")
        return self


class LimitsConfig(Section):
    enabled: bool = True
    requests_per_minute: Count = 60
    tools_per_minute: Count = 20


class SessionsConfig(Section):
    required: bool = False
    idle_seconds: Count = 86400
    max: Count = 10_000


class StoreConfig(Section):
    url: fields.StoreUrl | None = Field(default=None, repr=False)


class PluginDefaultsConfig(Section):
    idle_seconds: Seconds | None = None


class Config(Section):
    server: ServerConfig = Field(default_factory=ServerConfig.model_construct)
    auth: AuthConfig = Field(default_factory=AuthConfig.model_construct)
    oauth: OAuthConfig = Field(default_factory=OAuthConfig.model_construct)
    limits: LimitsConfig = Field(default_factory=LimitsConfig.model_construct)
    sessions: SessionsConfig = Field(default_factory=SessionsConfig.model_construct)
    store: StoreConfig = Field(default_factory=StoreConfig.model_construct)
    tasks: TasksConfig = Field(default_factory=TasksConfig.model_construct)
    audit: AuditConfig = Field(default_factory=AuditConfig.model_construct)
    console: ConsoleConfig = Field(default_factory=ConsoleConfig.model_construct)
    plugin_defaults: PluginDefaultsConfig = Field(default_factory=PluginDefaultsConfig.model_construct)
    plugins: dict[Annotated[str, StringConstraints(pattern=PLUGIN_NAME)], PluginConfig] = {}
    roles: dict[Name, RoleConfig] = {}
    toolsets: dict[Name, ToolSetConfig] = {}
    approvals: dict[Name, ApprovalConfig] = {}
    _file: Path | None = PrivateAttr(default=None)
    _base: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def file(self) -> Path | None:
        """The file that this was read from, if any."""
        return self._file

    @property
    def base(self) -> Path:
        """What relative paths are relative to. Plugins start in it."""
        return self._base

    @property
    def state_dir(self) -> Path:
        if self.server.state_dir:
            return self.server.state_dir
        if self._file == SYSTEM_FILE:
            return SYSTEM_STATE
        from platformdirs import user_state_path

        return user_state_path("mcphost")

    @property
    def pin_file(self) -> Path:
        return self.server.pin_file or (self._base if self._file else self.state_dir) / "mcphost.pins.json"

    @property
    def own_secrets(self) -> list[SecretReference]:
        sign_in = self.oauth.sign_in
        webhooks = [rule.webhook for rule in self.approvals.values()]
        client_secret = sign_in and sign_in.client_secret
        return list(references_in([self.store.url, self.server.accounts_key, client_secret, webhooks]))

    @property
    def has_accounts(self) -> bool:
        """Whether a plugin calls as each person."""
        return any(each.auth and each.enabled for each in self.plugins.values())

    @property
    def private_paths(self) -> list[Path]:
        """What no plugin may read or be granted: state, configuration and secret files."""
        secrets = references_in([self.own_secrets, *(each.secret_references() for each in self.plugins.values())])
        linked = self.state_dir.glob("hidden/*")  # the files of a Redis on this machine
        paths = [self.state_dir, self._file, self.pin_file, self.server.tls_key, *linked]
        return [path for path in (*paths, *(secret.file for secret in secrets)) if path]

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.server.share_port and not self.store.url:
            raise ValueError("server.share_port needs store.url: hosts that share a port must share a store")
        if self.server.share_port and not self.server.port:
            raise ValueError("server.share_port needs a server.port other than 0")
        if self.has_accounts and not self.oauth.sign_in:
            raise ValueError('auth = "per-user" needs [oauth.sign_in], which says who each person is')
        if self.has_accounts and self.store.url and not self.server.accounts_key:
            raise ValueError('auth = "per-user" with store.url needs server.accounts_key, the same on every host')
        own = {*self.auth.token_env, *(secret.env for secret in self.own_secrets)}
        for name, plugin in self.plugins.items():
            inherited = [variable for variable, source in plugin.env.items() if source is None]
            for key in ("env", "command", "args", "url", "headers"):
                named = [secret.env for secret in references_in(getattr(plugin, key)) if secret.env]
                if shared := own.intersection([*named, *(inherited if key == "env" else ())]):
                    raise ValueError(f"plugins.{name}.{key}: {shared.pop()} is a secret of the host's own")
        for name in self.toolsets:
            try:
                fields.check_endpoint(f"{self.server.endpoint.rstrip('/')}/{name}")
            except ValueError as error:
                raise ValueError(f"toolsets.{name}: its URL {error}") from None
        for name, rule in self.approvals.items():
            if unknown := [role for role in rule.approvers if role not in self.roles]:
                raise ValueError(f"approvals.{name}.approvers: there is no role {unknown[0]}")
        if self.auth.allow_unauthenticated:
            conflicts = {
                "a server.host that is not loopback": not fields.is_loopback(self.server.host),
                "auth.token_env": self.auth.token_env,
                "auth.token_hashes": self.auth.token_hashes,
                "oauth.enabled": self.oauth.enabled,
                "server.public_url": self.server.public_url,
                "server.trusted_proxies": self.server.trusted_proxies,
            }
            if found := [name for name, present in conflicts.items() if present]:
                raise ValueError(f"auth.allow_unauthenticated cannot be combined with {', '.join(found)}")
        return self
