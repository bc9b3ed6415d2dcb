"""The record that `apply` asks for."""

from keelwright.model.state.record import Record
from keelwright.plan.operations import apply


def founded(request: apply.ApplyRequest) -> Record:
    return apply.desired_record(request, None)


desired_record = apply.desired_record
