"""The measurements so far, in a file that is written after each, and what is left to take."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, FiniteFloat, ValidationError

from keelwright.errors import InputError
from keelwright.files import write_atomically

KEELWRIGHT, KUBEADM = SIDES = ("keelwright", "kubeadm")
# In the order of a round. The power loss is last, so that no time goes into recovering from it.
OPERATIONS = ("help", "create-staged", "floor", "create", "plan-status", "swap", "upgrade", "load", "power-loss")
_ONLY_OF_KEELWRIGHT = {"help", "floor", "plan-status", "load"}


class Measurement(BaseModel):
    side: Literal[*SIDES]
    operation: Literal[*OPERATIONS]
    round: int
    figures: dict[str, FiniteFloat]
    taken: datetime | None = None
    commit: str = ""


class _Stored(BaseModel):
    format: Literal[1]
    measurements: list[Measurement]
    superseded: list[Measurement]


@dataclass
class Results:
    file: Path
    measurements: list[Measurement] = field(default_factory=list)
    # They count no more, and show what tuning has gained.
    superseded: list[Measurement] = field(default_factory=list)

    @classmethod
    def read(cls, file):
        if not file.exists():
            return cls(file)
        try:
            stored = _Stored.model_validate_json(file.read_bytes())
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"])) or "the file"
            raise InputError(
                f"{file} holds no results of format 1: {place}: {problem['msg']}.",
                "Correct it, or name another --folder.",
            ) from None
        return cls(file, stored.measurements, stored.superseded)

    def add(self, measurement):
        self.measurements.append(measurement)
        self._write()

    def supersede(self, sides, operations):
        chosen = [each for each in self.measurements if each.side in sides and each.operation in operations]
        self.superseded += chosen
        self.measurements = [each for each in self.measurements if each not in chosen]
        self._write()

    def values(self, side, operation, figure):
        return [each.figures[figure] for each in self.measurements if (each.side, each.operation) == (side, operation)]

    def turns(self, rounds, sides, operations):
        """What is left, as (round, side, operations). The load is borne in the first round only."""
        taken = {(each.round, each.side, each.operation) for each in self.measurements}

        def is_due(number, side, operation):
            exists = side == KEELWRIGHT or operation not in _ONLY_OF_KEELWRIGHT
            return exists and (number == 1 or operation != "load") and (number, side, operation) not in taken

        return [
            (number, side, due)
            for number in range(1, rounds + 1)
            for side in SIDES
            if side in sides
            and (due := [each for each in OPERATIONS if each in operations and is_due(number, side, each)])
        ]

    def _write(self):
        stored = _Stored(format=1, measurements=self.measurements, superseded=self.superseded)
        write_atomically(self.file, stored.model_dump_json(indent=2).encode() + b"\n", 0o644)
