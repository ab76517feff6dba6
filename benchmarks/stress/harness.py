"""A host under a cap on memory, and the verdicts of a run."""

import contextlib
import signal

import psutil

from benchmarks.servers import Deployment

MEMORY_CAP = ["prlimit", f"--data={2**30}"]  # for each process of the tree


@contextlib.contextmanager
def capped_host(plugins, **sections):
    with Deployment(plugins, **sections) as deployment, deployment.serve(MEMORY_CAP) as running:
        yield running


@contextlib.contextmanager
def suspended(host):
    def signal_all(number):
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    members = host.tree()
    signal_all(signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(signal.SIGCONT)


def descriptors(host):
    return sum(member.num_fds() for member in host.tree())


def verdict(holds, text):
    print(f"{'ok    ' if holds else 'FAILED'} {text}", flush=True)
    return holds
