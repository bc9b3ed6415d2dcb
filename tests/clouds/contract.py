"""What every provider that makes machines must do. A subclass brings the fixture `subject`."""

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pytest

from keelwright.errors import RefusedError
from keelwright.execute.host.dead_hosts import power_cycle
from keelwright.model.access import Access
from keelwright.model.machines import NoAccess, wanted_build
from keelwright.model.steps.dead_hosts import PowerCycle


@dataclass
class Subject:
    """`provider_for(spec)` gives a provider that remembers nothing. The file has one host."""

    spec: Any
    provider_for: Any
    other_image: str
    power_off: Any

    def call(self, method, *arguments, spec=None, **options):
        return asyncio.run(getattr(self.provider_for(spec or self.spec), method)(*arguments, **options))

    def locate(self, spec=None):
        (host,) = (spec or self.spec).hosts
        return self.call("locate", [host], spec=spec)[host.name]


class ProviderContract:
    def test_a_machine_is_made_replaced_on_its_disk_and_deleted(self, subject):
        (host,), settings = subject.spec.hosts, subject.spec.provider
        assert subject.locate() is NoAccess.ABSENT
        subject.call("delete", host, keep_disk=False)

        subject.call("create", host, settings.image)
        first = subject.locate()
        assert isinstance(first, Access) and first.host_key.startswith("ssh-ed25519 ")
        assert (first.address, first.image) == (str(host.address), wanted_build(settings, host))
        assert [(each.name, each.address) for each in subject.call("others", [])] == [(host.name, host.address)]
        assert subject.call("others", [host]) == []

        for _ in range(2):
            subject.call("delete", host, keep_disk=True)
            assert subject.locate() is NoAccess.DETACHED
        subject.call("create", host, subject.other_image)
        second = subject.locate()
        assert second.address == first.address and second.host_key != first.host_key
        assert second.image == wanted_build(settings.model_copy(update={"image": subject.other_image}), host)

        subject.power_off(host.name)
        assert subject.locate() is NoAccess.OFF
        for _ in range(2):
            subject.call("delete", host, keep_disk=False)
            assert subject.locate() is NoAccess.ABSENT

    def test_a_machine_is_power_cycled_whether_it_is_on_or_off(self, subject):
        (host,) = subject.spec.hosts
        context = SimpleNamespace(fleet=SimpleNamespace())
        assert subject.call("is_off", host)
        subject.call("create", host, subject.spec.provider.image)
        first = subject.locate()
        for is_off in (False, True):
            if is_off:
                subject.power_off(host.name)
            assert subject.call("is_off", host) == is_off
            context.fleet.provider = subject.provider_for(subject.spec)
            asyncio.run(power_cycle(context, PowerCycle(host=host.name, reason="", machine=host)))
            assert subject.locate() == first
        subject.call("delete", host, keep_disk=False)

    def test_a_host_keeps_its_name_and_its_address(self, subject):
        (host,) = subject.spec.hosts
        subject.call("create", host, subject.spec.provider.image)
        written = host.model_dump(mode="json", exclude_unset=True)
        for change, code in (
            ({"name": "other"}, "wrong-host"),
            ({"address": str(host.address + 1)}, "address-changed"),
        ):
            edited = subject.spec.model_copy(update={"hosts": (host.model_validate(written | change),)})
            with pytest.raises(RefusedError) as caught:
                subject.locate(edited)
            assert caught.value.code == code
        subject.call("delete", host, keep_disk=False)
