import os
import resource
import sys

import click

from benchmarks.servers import LOAD_CORE
from benchmarks.stress.abuse import abuse
from benchmarks.stress.endurance import endurance
from benchmarks.stress.fuzz import fuzz
from benchmarks.stress.scale import scale

RUNS = {run.__name__: run for run in (endurance, abuse, scale, fuzz)}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(RUNS)))
def main(names):
    """Make the runs in NAMES, or all."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, {LOAD_CORE})
    verdicts = [holds for name in names or RUNS for holds in RUNS[name]()]
    sys.exit(not all(verdicts))


main()
