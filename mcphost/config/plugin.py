"""The settings of one plugin: [plugins.NAME]."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, StringConstraints, ValidationInfo, field_validator, model_validator

from mcphost.config import fields, upstream
from mcphost.config.fields import Count, FilePath, Seconds, Section, Text
from mcphost.config.secrets import SecretReference, mark_references, references_in

PLUGIN_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


def _argument(value: Any, info: ValidationInfo) -> str | SecretReference:
    marked = mark_references(value, fields.base_of(info))
    if not isinstance(marked, str | SecretReference) or "\0" in str(marked):
        raise ValueError('must be text in quotes with no NUL, { env = "NAME" } or { file = "PATH" }')
    return marked


def _flag_or_names(value: Any) -> bool | list[str]:
    if isinstance(value, bool) or (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        return value
    raise ValueError("must be true, false or a list of tools' names")


Argument = Annotated[str | SecretReference, PlainValidator(_argument)]
NewName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


class PluginConfig(Section):
    enabled: bool = True
    path: FilePath | None = None
    command: Annotated[list[Argument], Field(min_length=1)] | None = None
    plugin: Annotated[str, StringConstraints(pattern=PLUGIN_NAME)] | None = None
    script: Text | None = None
    args: list[Argument] = []
    object: Annotated[str, StringConstraints(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    cwd: FilePath | None = None
    era: Literal["auto", "session"] = "auto"
    url: upstream.Url | None = Field(default=None, repr=False)
    openapi: upstream.Description | None = None
    variables: dict[str, str] = {}
    headers: upstream.Headers = Field(default={}, repr=False)
    oauth: upstream.UpstreamOAuthConfig | None = Field(default=None, repr=False)
    auth: Literal["per-user"] | None = None
    key: upstream.KeyConfig | None = None
    list_as: Text | None = None
    call_headers: upstream.PlainHeaders = {}
    pass_errors: Annotated[bool | list[str], PlainValidator(_flag_or_names)] = False
    prefix: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{0,64}$")] = ""
    include: list[Text] | None = None
    exclude: list[Text] = []
    rename: dict[str, NewName] = {}
    processes: Annotated[int, Field(ge=1, le=256)] = 1
    timeout_seconds: Seconds = 60
    tasks: list[Text] = []
    task_seconds: Seconds = 3600
    start_seconds: Seconds = 15
    idle_seconds: Seconds | Literal[False] | None = None  # None takes plugin_defaults.idle_seconds; false never sleeps
    max_pending: Count = 256
    memory_mb: Count | None = None
    env: fields.Environment = Field(default={}, repr=False)
    read: list[FilePath] = []
    write: list[FilePath] = []
    network: bool = True
    sandbox: bool = True
    settings: fields.SettingValues = Field(default={}, repr=False)

    @property
    def is_upstream(self) -> bool:
        """Whether it stands for a service that is reached over HTTP."""
        return bool(self.url or self.openapi)

    def secret_references(self) -> list[SecretReference]:
        program = [self.settings, self.env, self.command, self.args]
        return list(references_in([program, self.url, self.headers, dict(self.oauth or {})]))

    @field_validator("idle_seconds", mode="before")
    @classmethod
    def _is_a_time_or_false(cls, value: Any) -> Any:
        """pydantic would take 0 for false, which means the opposite."""
        if value is None or value is False or (type(value) in (int, float) and 0 < value <= 10**9):
            return value
        raise ValueError("must be a number of seconds above 0, or false")

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        sources = {"path": self.path, "command": self.command, "openapi" if self.openapi else "url": self.is_upstream}
        if len(given := [key for key, value in sources.items() if value]) > 1:
            raise ValueError(f"give {given[0]} or {given[1]}, not both")
        if self.args and self.command:
            raise ValueError('arguments go in command, as in command = ["program", "argument"]')
        packaged = ["script", "args", "object", *([] if self.path else ["plugin"])]
        if given and (misplaced := [key for key in packaged if getattr(self, key)]):
            raise ValueError(f"{misplaced[0]} is for an installed package, so it does not go with {given[0]}")
        if self.object and (self.script or self.args):
            raise ValueError("object takes the place of a script, so it does not go with script or args")
        if len(set(self.rename.values())) < len(self.rename):
            raise ValueError("rename gives two items one name")
        if self.pass_errors and (self.path or self.openapi or self.object):
            raise ValueError("pass_errors is for command plugins and remote servers only")
        if self.era != "auto" and (self.path or self.openapi or self.object):
            raise ValueError("era is for command plugins and remote servers only")
        if (self.headers or (self.oauth and not self.auth)) and not self.is_upstream:
            raise ValueError("headers and oauth go with url or openapi")
        if self.variables and not self.openapi:
            raise ValueError("variables goes with openapi")
        if self.is_upstream and (self.settings or not self.network):
            raise ValueError(f"a plugin with {given[0]} takes no settings, and needs the network")
        if self.settings and self.command:
            raise ValueError("a command plugin takes arguments and env, not settings")
        if not self.network and not self.sandbox:
            raise ValueError("network = false needs the sandbox")
        return self

    @model_validator(mode="after")
    def _credentials_agree(self) -> Self:
        oauth = self.oauth or upstream.UpstreamOAuthConfig()
        is_for_all = self.oauth and (oauth.for_listing or not self.auth)  # the client credentials grant
        if is_for_all and not (oauth.client_id and oauth.client_secret):
            raise ValueError("oauth needs client_id and client_secret")
        if not self.auth:
            own = {"key": self.key, "list_as": self.list_as, "call_headers": self.call_headers}
            names = ("issuer", "authorization_url", "parameters", "for_listing")
            own |= {f"oauth.{name}": getattr(oauth, name) for name in names}
            if given := [name for name, value in own.items() if value]:
                raise ValueError(f'{given[0]} goes with auth = "per-user"')
            return self
        if self.command or self.script or self.object:
            raise ValueError('auth = "per-user" is for remote servers, REST APIs and plugins written for mcphost')
        if self.list_as and (self.openapi or not self.url):
            raise ValueError("list_as is for remote servers only")
        if self.openapi and not self.url:
            raise ValueError('auth = "per-user" needs url, so that no description decides where credentials go')
        if oauth.for_listing and not (self.url and oauth.token_url):
            raise ValueError("oauth.for_listing needs url and oauth.token_url")
        if oauth.issuer and (oauth.authorization_url or oauth.token_url):
            raise ValueError("oauth.issuer takes the place of authorization_url and token_url")
        if (self.key or upstream.KeyConfig()).header.lower() in map(str.lower, self.call_headers):
            raise ValueError("call_headers cannot set the header that carries each person's credential")
        if self.key:
            if self.oauth and (oauth.authorization_url or not oauth.for_listing):
                raise ValueError("people connect by key or by oauth, not both")
        elif oauth.authorization_url or oauth.token_url or self.openapi or not self.url:
            if not (oauth.authorization_url and oauth.token_url and oauth.client_id):
                needs = "oauth.authorization_url, oauth.token_url and oauth.client_id"
                raise ValueError(f'auth = "per-user" needs {needs}, or else key = {{}} for a key that people enter')
        elif oauth.client_secret and not oauth.client_id:
            raise ValueError("oauth.client_secret needs client_id")
        elif oauth.client_id and not oauth.issuer:
            needs = "oauth.issuer, or authorization_url and token_url"
            raise ValueError(f"oauth.client_id needs {needs}, so that the server cannot choose who gets its secrets")
        return self
