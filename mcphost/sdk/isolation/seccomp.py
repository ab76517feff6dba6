"""A seccomp filter for what Landlock leaves open.

`prlimit` lets a process starve or kill any other of its user. Landlock's TCP rules cover `bind` and `connect`, but a
socket can listen without `bind`, so a plugin without the network gets no such socket at all. Nor do those rules cover
the protocols that fall back to TCP, with which a plugin could listen on the host's port.
"""

import errno
import socket
import struct

from mcphost.protocol.channel import filterable_machine
from mcphost.sdk.isolation import kernel

# The audit architecture, and the numbers of prlimit64 and socket.
_MACHINES = {"x86_64": (0xC000003E, 302, 41), "aarch64": (0xC00000B7, 261, 198)}
_IO_URING_SETUP = 425  # io_uring can make sockets without the socket call.
_IPPROTO_SMC, _IPPROTO_MPTCP, _AF_SMC = 256, 262, 43
_X32_CALLS = 0x40000000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


def restrict(*, network: bool, guards_port: bool) -> None:
    if (machine := filterable_machine()) is None:
        return
    architecture, prlimit, make_socket = _MACHINES[machine]
    allow, deny, unknown = [_step(_RETURN, _ALLOW)], _fail(errno.EACCES), _fail(errno.ENOSYS)
    program = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, architecture, 1, 0), *unknown]
    program += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, 0, 1), *unknown]
    program += _when(prlimit, [_step(_LOAD, _ARGUMENTS), *_when(0, allow), *deny])
    if not network:
        local = *_when(socket.AF_UNIX, allow), *_when(socket.AF_NETLINK, allow)
        program += _when(make_socket, [_step(_LOAD, _ARGUMENTS), *local, *deny]) + _when(_IO_URING_SETUP, unknown)
    elif guards_port:
        absent = _fail(errno.EPROTONOSUPPORT)  # Programs that try these then use plain TCP.
        family = _step(_LOAD, _ARGUMENTS), *_when(_AF_SMC, absent)
        protocol = _step(_LOAD, _ARGUMENTS + 16), *_when(_IPPROTO_SMC, absent), *_when(_IPPROTO_MPTCP, absent)
        program += _when(make_socket, [*family, *protocol, *allow]) + _when(_IO_URING_SETUP, unknown)
    kernel.install_filter([*program, *allow])


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _when(value: int, steps: list[bytes]) -> list[bytes]:
    return [_step(_IF_EQUAL, value, 0, len(steps)), *steps]


def _fail(code: int) -> list[bytes]:
    return [_step(_RETURN, _FAIL_WITH | code)]
