"""Taking pins: what plugins declare now, with what they add once they run."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mcphost import atomic_file
from mcphost.config import Config
from mcphost.hosting.catalog.pins import Change, Offer, Pin, changes_between, encode_pins, read_pins
from mcphost.manage.offline_fleet import inspecting, report_named


@dataclass
class Proposal:
    pins: dict[str, Pin]  # the whole file
    accepted: dict[str, list[Change] | None] = field(default_factory=dict)  # None: it had no pin
    failed: dict[str, str] = field(default_factory=dict)  # these keep any pin that they had
    outdated: list[str] = field(default_factory=list)  # for these, the service runs other code than was pinned


async def propose_pins(config: Config, names: Collection[str], running: Mapping[str, Offer]) -> Proposal:
    """For `names`, or all that are enabled. Only a plugin that is not `running` in the service is started here."""
    proposal = Proposal(read_pins(config.pin_file))
    async with inspecting(config, only=names or None) as fleet:
        reports = [report_named(name, fleet) for name in names] or fleet.reports()
        declared = {name: offer.declared for name, offer in fleet.offers().items()}
    wanted = [report for report in reports if names or report.status != "disabled"]
    offers = dict(running)
    if idle := declared.keys() - running.keys():
        async with inspecting(config, only=idle, start=True) as fleet:
            offers |= fleet.offers()
            wanted = [report_named(each.name, fleet) if each.name in idle else each for each in wanted]
    for report in wanted:
        name = report.name
        if name not in offers:
            proposal.failed[name] = report.error or "it is disabled"
            continue
        # One that runs in the service but does not load here, say for want of a secret, is pinned as it runs.
        pin = offers[name].applied_to(declared.get(name, offers[name].declared))
        earlier, proposal.pins[name] = proposal.pins.get(name), pin
        proposal.accepted[name] = changes_between(earlier.items, pin.items) if earlier else None
        if name not in running or changes_between(running[name].current, pin.items):
            proposal.outdated.append(name)
    return proposal


@contextlib.contextmanager
def pin_writer(file: Path) -> Iterator[Callable[[Mapping[str, Pin]], None]]:
    """Writes as the user of this moment: after sudo a command becomes the service, which cannot write to /etc."""
    command = [sys.executable, "-I", atomic_file.__file__, str(file)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as writer:

        def write(pins: Mapping[str, Pin]) -> None:
            cause = writer.communicate(encode_pins(pins))[1]
            if writer.returncode:
                raise OSError(f"cannot write {file}: {cause.decode().strip()}")

        yield write
