"""The settings of one plugin: [plugins.NAME]."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from mcphost.config import fields, upstream
from mcphost.config.fields import Count, FilePath, Seconds, Section, Text
from mcphost.config.secrets import SecretReference, references_in

PLUGIN_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


class PluginConfig(Section):
    enabled: bool = True
    path: FilePath | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    url: upstream.Url | None = Field(default=None, repr=False)
    openapi: upstream.Description | None = None
    variables: dict[str, str] = {}
    headers: upstream.Headers = Field(default={}, repr=False)
    oauth: upstream.UpstreamOAuthConfig | None = Field(default=None, repr=False)
    pass_errors: bool = False
    prefix: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{0,64}$")] = ""
    exclude: list[Text] = []
    processes: Annotated[int, Field(ge=1, le=256)] = 1
    timeout_seconds: Seconds = 60
    start_seconds: Seconds = 15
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
        return list(references_in([self.settings, self.env, self.url, self.headers, dict(self.oauth or {})]))

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        sources = {"path": self.path, "command": self.command, "openapi" if self.openapi else "url": self.is_upstream}
        if len(given := [key for key, value in sources.items() if value]) > 1:
            raise ValueError(f"give {given[0]} or {given[1]}, not both")
        if self.pass_errors and not (self.command or (self.url and not self.openapi)):
            raise ValueError("pass_errors is for command plugins and remote servers only")
        if (self.headers or self.oauth) and not self.is_upstream:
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
