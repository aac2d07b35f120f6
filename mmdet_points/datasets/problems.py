"""What is wrong with some data, counted by kind, with the first few cases named."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable

from mmengine.logging import print_log

from ..errors import UserError

MAX_UNUSABLE_SHARE = 0.2  # beyond it, the cause is not in single entries
_NAMED = 10


class Problems:
    def __init__(self, source: object) -> None:
        self.source = source
        self.counts: Counter[str] = Counter()
        self.cases: dict[str, list[str]] = defaultdict(list)
        self._is_reported = False

    def add(self, kind: str, cases: Iterable[object]) -> None:
        """`kind` is a plural that follows a count, and says what became of them."""
        for case in cases:
            self.counts[kind] += 1
            if len(self.cases[kind]) < _NAMED:
                self.cases[kind].append(str(case)[:400])

    def describe(self, kind: str) -> str:
        more = ["..."] * (self.counts[kind] > _NAMED)
        return f"{self.counts[kind]} {kind}:" + "".join(f"\n  {c}" for c in self.cases[kind] + more)

    def require_few(self, total: int, *kinds: str) -> None:
        if sum(self.counts[kind] for kind in kinds) > MAX_UNUSABLE_SHARE * total:
            listed = "\n".join(self.describe(kind) for kind in kinds if self.counts[kind])
            raise UserError(f"{self.source}: too many of {total} are unusable to go on.\n{listed}")

    def report(self) -> None:
        for kind in () if self._is_reported else +self.counts:
            print_log(f"{self.source}: {self.describe(kind)}", "current", logging.WARNING)
        self._is_reported = True
