"""The sampler of a host's load, against a real sshd and sh."""

import asyncio

from keelwright.observe.load import sample_host
from tests.contract.sshd import until

SPIN = "timeout 60 sh -c 'while :; do :; done' & echo begun; read -r _ || kill $!"


def test_a_busy_loop_shows_and_the_sampler_ends_with_its_connection(host):
    async def scenario():
        loads = []
        async with host.login() as shell:
            sampler = asyncio.create_task(sample_host(shell, loads))
            async with shell.converse(
                SPIN,
                "spin",
            ) as spin:
                await spin.read_line()
                await until(lambda: any(each.busiest_cpu > 0.85 for each in loads))
                await spin.finish()
        await sampler
        return loads

    assert all(each.began < each.ended and each.busiest_cpu <= 1 for each in asyncio.run(scenario()))
