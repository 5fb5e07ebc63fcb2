"""The outcome of running a command is its status and what it printed."""

import json
from typing import NamedTuple


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def refused(self, *words, status=1):
        """Assert that standard error is one line, which holds each of the words."""
        lines = self.err.strip().splitlines()
        assert self.status == status, self
        assert len(lines) == 1, self.err
        assert all(str(word) in lines[0] for word in words), lines[0]
        return True
