"""The audit trail: who did what, and when."""

from mcphost.audit.records import HOST, Actor, AuditFilter, AuditPage, AuditRecord, actor_at_shell
from mcphost.audit.trail import AuditTrail, open_trail

__all__ = ["HOST", "Actor", "AuditFilter", "AuditPage", "AuditRecord", "AuditTrail", "actor_at_shell", "open_trail"]
