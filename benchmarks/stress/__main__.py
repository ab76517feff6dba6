import os
import resource
import sys
from functools import partial

import click

from benchmarks.servers import LOAD_CORE, MCPHOST, RELEASED_MCPHOST
from benchmarks.stress.abuses import ABUSES, SHARED
from benchmarks.stress.endurance import endurance
from benchmarks.stress.fuzz import fuzz
from benchmarks.stress.idle_plugins import idle_plugins
from benchmarks.stress.kills import kills
from benchmarks.stress.scale import scale
from benchmarks.stress.trial import trials

OF_ANY_VERSION = {run.__name__: run for run in (idle_plugins, endurance)}
OF_THIS_VERSION = {run.__name__: run for run in (scale, fuzz, kills)}  # They import the package that they test.


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(["abuse", *ABUSES, *OF_ANY_VERSION, *OF_THIS_VERSION]))
@click.option("--released", is_flag=True, help="Test the last release, which has no scale, fuzz or kills run.")
@click.option("--only", type=click.Choice(["plain", "tls"]), help="Make each abuse in this way only, not in both.")
def main(names, released, only):
    """Make the runs in NAMES, or all. `abuse` stands for every abuse."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, {LOAD_CORE})
    program, schemes = RELEASED_MCPHOST if released else MCPHOST, [only] if only else ["plain", "tls"]
    runs = {name: partial(run, program) for name, run in OF_ANY_VERSION.items()}
    runs |= {} if released else OF_THIS_VERSION
    chosen = [each for name in names or ["abuse", *runs] for each in (ABUSES if name == "abuse" else [name])]
    if missing := set(chosen) - runs.keys() - ABUSES.keys():
        raise click.UsageError(f"{min(missing)} cannot be run with --released")
    abuses = [ABUSES[name] for name in chosen if name in ABUSES]
    verdicts = [holds for scheme in schemes if abuses for holds in trials(abuses, SHARED, program, scheme)]
    verdicts += [holds for name in chosen if name in runs for holds in runs[name]()]
    print(f"{sum(verdicts)} of {len(verdicts)} hold")
    sys.exit(not all(verdicts))


main()
