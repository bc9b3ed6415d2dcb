"""Whether an object in the cluster is still the one that we asked for."""

import pytest

from keelwright.render.objects.cluster import holds

HOLDS = {
    "it is equal": ({"a": 1, "b": [1, 2]}, {"a": 1, "b": [1, 2]}),
    "the server added a field": ({"spec": {"a": 1, "default": 2}, "status": {}}, {"spec": {"a": 1}}),
    "the server added a field to an item": ([{"port": 53, "targetPort": 53}], [{"port": 53}]),
    "somebody added an item": ([{"key": "theirs"}, {"key": "ours"}], [{"key": "ours"}]),
    "the items are in another order": ([{"port": 2}, {"port": 1}], [{"port": 1}, {"port": 2}]),
}
DOES_NOT_HOLD = {
    "the object is gone": (None, {"a": 1}),
    "a field is gone": ({"b": 1}, {"a": 1}),
    "a field that must be false is gone": ({}, {"allowPrivilegeEscalation": False}),
    "a deep value differs": ({"a": {"b": [{"c": 1}]}}, {"a": {"b": [{"c": 2}]}}),
    "a text is only a part": ("coredns:1.8.4", "coredns:1.8"),
    "an item is gone": (["list"], ["list", "watch"]),
    "an item's fields are spread over two": ([{"port": 53}, {"protocol": "UDP"}], [{"port": 53, "protocol": "UDP"}]),
    "a text stands for a list": ("a", ["a"]),
    "a list stands for a mapping": ([], {"a": 1}),
}


@pytest.mark.parametrize(("live", "wanted"), HOLDS.values(), ids=HOLDS)
def test_an_object_holds_when(live, wanted):
    assert holds(live, wanted)


@pytest.mark.parametrize(("live", "wanted"), DOES_NOT_HOLD.values(), ids=DOES_NOT_HOLD)
def test_an_object_does_not_hold_when(live, wanted):
    assert not holds(live, wanted)
