"""A member is stopped only at a moment that was seen to be quiet, for as long as there are tries left."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

from keelwright.errors import UnreachableError
from keelwright.execute.etcd import quiescence


def test_a_check_that_fails_is_tried_again_and_then_reported(monkeypatch):
    unreachable = SimpleNamespace(status=AsyncMock(side_effect=UnreachableError("cp2: etcd did not answer.")))
    member, arm, context = AsyncMock(), AsyncMock(return_value=[AsyncMock()]), MagicMock()
    monkeypatch.setattr(quiescence, "move_etcd_leader_off", AsyncMock())
    monkeypatch.setattr(quiescence, "_voters", AsyncMock(return_value={"cp2": (unreachable, None)}))
    monkeypatch.setattr(quiescence, "_arm_one", AsyncMock(return_value=member))
    monkeypatch.setattr(quiescence, "_arm", arm)
    monkeypatch.setattr(quiescence, "_LONGEST_HOLD", 0)
    monkeypatch.setattr(quiescence, "_LATEST_CUT", 600)
    asyncio.run(quiescence.stop_etcd_when_quiet(context, "cp1"))
    assert (arm.await_count, member.send.await_count) == (5, 1)
    assert "not seen to be quiet" in str(context.emit.call_args)
