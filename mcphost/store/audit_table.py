"""Where the audit trail's blocks are kept. What is in a block, and which blocks to keep, is `mcphost.audit`'s job."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """It never changes once it is stored."""

    id: int
    header: bytes
    parts: dict[int, bytes]  # by a number below PART_NUMBERS


PART_NUMBERS = 33


class AuditTable(ABC):
    """Any method may raise StoreError. It has connections of its own, made on first use, so no call waits behind it."""

    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    async def append(self, writer: str, sequence: int, mark: bytes, blocks: Sequence[Block]) -> int:
        """Add `blocks` and set the writer's mark, unless the writer has already got as far as `sequence`.

        So a write that timed out can be repeated. Returns the writer's sequence before this, or 0.
        """

    @abstractmethod
    async def replace(self, old: Sequence[int], new: Sequence[Block]) -> bool:
        """Remove the blocks `old` and add `new`, as one step. It does nothing if one of `old` has gone."""

    @abstractmethod
    async def headers(self) -> list[bytes]:
        """Of every block at one moment, in no order."""

    @abstractmethod
    async def parts(self, wanted: Sequence[tuple[int, int]]) -> list[bytes | None]:
        """For each block's id and part's number, that part, or None."""

    @abstractmethod
    async def marks(self) -> dict[str, bytes]:
        """The mark of each writer."""

    @abstractmethod
    async def remove_writer(self, writer: str) -> bool:
        """Whether it was there."""

    @abstractmethod
    async def default_max_bytes(self) -> int: ...

    async def file_bytes(self) -> int:
        """The size of the file that holds the blocks, if there is one."""
        return 0
