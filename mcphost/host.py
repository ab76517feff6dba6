"""One host: its store, guards, plugins and methods, wired together. Transports bring it requests."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from types import TracebackType
from typing import Self

from mcphost.access.authenticator import Authenticator
from mcphost.access.gate import Gate
from mcphost.access.oauth.accounts.listing import ListingAccounts, look_up_beside_service
from mcphost.access.oauth.accounts.vault import AccountVault
from mcphost.audit import HOST, Actor, AuditTrail
from mcphost.audit.changes import ChangeWatch
from mcphost.config import Config, ConfigError
from mcphost.config.secrets import SecretReference
from mcphost.history.history import History
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.fleet import Fleet
from mcphost.hosting.process.mode_guard import ModeGuard
from mcphost.hosting.process.sandbox_plan import missing_protections
from mcphost.hosting.reload_scope import EVERY_PLUGIN, ReloadScope
from mcphost.hosting.report import RuleWarning
from mcphost.logs import Log
from mcphost.serving.approvals.webhooks import check_webhooks
from mcphost.serving.dispatcher import Dispatcher
from mcphost.serving.outcomes import Outcomes
from mcphost.serving.tracing.switch import open_tracer
from mcphost.serving.unmatched_rules import has_rules, rule_warnings
from mcphost.store import Store, open_store
from mcphost.store.folder import refuse_unfinished_restore
from mcphost.store.temporary import temporary_store
from mcphost.version import VERSION

_FIXED_AT_START = ("host", "port", "share_port", "endpoint", "max_header_bytes")


class Host:
    store: Store
    audit: AuditTrail
    history: History
    fleet: Fleet
    gate: Gate
    accounts: AccountVault
    outcomes: Outcomes
    dispatcher: Dispatcher

    def __init__(
        self,
        config: Config,
        log: Log | None = None,
        *,
        is_private: bool = False,
        only: Collection[str] | None = None,
    ) -> None:
        """A private host serves the one local caller who started it, beside any service on the same state.

        It checks no tokens, and keeps its sessions to itself. `only` names the plugins to run, if not all.
        """
        self.config = config
        self.log = log or Log()
        self.is_ready = False
        self.load_failures: dict[str, PluginFailure] = {}
        self._is_private = is_private
        self._only = only
        self._was_started = False
        self._stop_by: float | None = None
        self._cleanup = contextlib.AsyncExitStack()
        if log is None:
            self._cleanup.callback(self.log.close)

    async def start(self) -> None:
        """Raises ConfigError or StoreError. A plugin that fails is in `load_failures`, and the others run."""
        if self._was_started:
            raise RuntimeError("this host has already been started")
        self._was_started = True
        try:
            await self._start()
        except BaseException:
            await self._cleanup.aclose()
            raise
        self.is_ready = True

    async def _start(self) -> None:
        config = self.config
        refuse_unfinished_restore(config.state_dir)
        tracer = await self._cleanup.enter_async_context(open_tracer(self.log))  # It closes after the last call.
        store = temporary_store(config) if self._is_private else await open_store(config, serving=True)
        self.store = await self._cleanup.enter_async_context(store)
        for warning in self.store.warnings:
            self.log.warning("store_warning", message=warning)
        if isinstance(config.store.url, SecretReference):
            self.log.hide(config.store.url.read())
        audit = AuditTrail(config, lambda text: self.log.warning("audit_failing", message=text))
        self.audit = await self._cleanup.enter_async_context(audit.kept())
        after_last_call = self._cleanup.enter_context(contextlib.ExitStack())
        self._changes = ChangeWatch(audit)
        self.history = await self._cleanup.enter_async_context(History(self.store).kept(self.log))

        self.accounts = AccountVault(self.store, self.log)
        self._cleanup.push_async_callback(self.accounts.aclose)
        authenticator = Authenticator(self.store, self.log, self.audit)
        self.gate = Gate(config, self.store, authenticator)
        if not self._is_private:
            check_webhooks(config)
            self.accounts.use_key(self.accounts.key_under(config))
            await authenticator.configure(config)
            self._cleanup.callback(asyncio.create_task(authenticator.follow_store()).cancel)

        self._cleanup.enter_context(ModeGuard(lambda: self.config, lambda cause: self.log.incident(exception=cause)))
        self.fleet = Fleet(self.store, self.log)
        if self._is_private:
            self.fleet.find_lister = partial(look_up_beside_service, config, self.log)
        else:
            self.fleet.find_lister = ListingAccounts(self.store, self.accounts).look_up
        self._cleanup.push_async_callback(lambda: self.fleet.stop(self.begin_drain()))
        self.outcomes = Outcomes(self.fleet, self.log, self.audit)
        self.history.usage.follow(self.outcomes.metrics.calls)
        self.dispatcher = Dispatcher(config, self.gate, self.store, self.fleet, self.outcomes, self.accounts)
        shared_store = None if self._is_private else self.store
        await self._cleanup.enter_async_context(self.dispatcher.holds.kept(shared_store, self.audit, self.log))
        await self._cleanup.enter_async_context(self.dispatcher.tasks.kept(self.begin_drain))
        if tracer:
            tracer.watch(self.dispatcher)
        await self.store.listen(self.dispatcher.hear)
        for protection in missing_protections():
            self.log.warning("sandbox_incomplete", missing=protection)
        self.load_failures = await self.fleet.load(config, only=self._only)
        await self._record_change("host.started", HOST, version=VERSION)
        if not self._is_private:
            after_last_call.callback(self.audit.record, "host.stopped", HOST)
        await self._log_rule_warnings()

    async def reload(
        self, config: Config | None = None, scope: ReloadScope = EVERY_PLUGIN, actor: Actor = HOST
    ) -> dict[str, PluginFailure]:
        """Take up `config` and what is installed now, failing no call. Returns the plugins that failed to load.

        Only the plugins in `scope` are restarted, but the host's own settings are always taken up.
        Raises ConfigError or StoreError, and then changes nothing.
        """
        config = config or self.config
        before, after = _fixed_settings(self.config), _fixed_settings(config)
        if changed := [name for name in before if before[name] != after[name]]:
            raise ConfigError(f"changing {', '.join(changed)} needs a restart")
        failures = await self.fleet.load(
            config, only=self._only, scope=scope, before_changing=lambda: self._take_up_settings(config)
        )
        earlier = {name: each for name, each in self.load_failures.items() if name not in self.fleet.restarted}
        self.load_failures = earlier | failures
        await self._record_change("host.reloaded", actor, restarted=self.fleet.restarted)
        await self._log_rule_warnings()
        return failures

    async def _record_change(self, action: str, actor: Actor, **details: object) -> None:
        if not self._is_private:
            self.audit.record(action, actor, details=details | {"failed": sorted(self.load_failures)})
            versions = {name: each.spec.version for name, each in self.fleet.supervisors.items()}
            await self._changes.note(self.config, versions, actor)

    async def rule_warnings(self) -> list[RuleWarning]:
        """What in the rules matches nothing now. A host that runs only some plugins cannot tell."""
        if self._only is not None or not has_rules(self.config):
            return []
        plugins = [report.name for report in self.fleet.reports()]
        return await asyncio.to_thread(rule_warnings, self.config, self.fleet.catalog, plugins)

    async def _log_rule_warnings(self) -> None:
        for warning in await self.rule_warnings():
            self.log.warning("rule_warning", table=warning.table, message=warning.message)

    async def _take_up_settings(self, config: Config) -> None:
        gate = Gate(config, self.store, self.gate.authenticator)
        if not self._is_private:
            check_webhooks(config)
            key = self.accounts.key_under(config)
            await gate.authenticator.configure(config)  # Nothing has changed before this, and nothing fails after it.
            self.accounts.use_key(key)
        self.config, self.gate = config, gate
        self.audit.configure(config.audit)
        self.dispatcher.configure(config, gate)

    def at_stop(self, step: Callable[[], Awaitable[object]]) -> None:
        """`step` is awaited when the host stops, while its store is still open."""
        self._cleanup.push_async_callback(step)

    def begin_drain(self) -> float:
        """Report not ready, and end the streams that would never end by themselves.

        Returns the seconds left: requests and plugins share one `server.drain_seconds`, from the first call of this.
        """
        self._stop_by = self._stop_by or time.monotonic() + self.config.server.drain_seconds
        if self.is_ready:
            self.is_ready = False
            self.dispatcher.subscriptions.listeners.end_all()
            self.dispatcher.holds.end_waits()
        return max(0, self._stop_by - time.monotonic())

    async def stop(self) -> None:
        """Calls in flight get `server.drain_seconds` to finish."""
        self.begin_drain()
        await self._cleanup.aclose()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self.stop()


def _fixed_settings(config: Config) -> dict[str, object]:
    return {
        **{f"server.{name}": getattr(config.server, name) for name in _FIXED_AT_START},
        "server.state_dir": config.state_dir,
        "server.tls_cert": config.server.tls_cert is None,
        "store.url": config.store.url,
    }
