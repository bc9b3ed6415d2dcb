"""Scripts and tunnels, through a real sshd."""

import asyncio
import hashlib
import random
import shlex

import pytest

from keelwright.clients.ssh.sessions import SESSIONS
from keelwright.errors import KeelwrightError, UnreachableError
from tests.contract.sshd import until

pytestmark = pytest.mark.timeout(60)

NOISE = "echo Welcome; printf 'no newline'; printf 'a warning' >&2; cd /tmp; umask 0; export PATH=/nowhere LC_ALL=x\n"


@pytest.mark.parametrize("bashrc", ["", NOISE], ids=["quiet login", "noisy login"])
def test_a_script_sees_the_same_world_and_only_its_own_words_come_back(host, bashrc):
    host.put("/run/root/.bashrc", bashrc)
    script = "id -u; pwd; umask; echo $LC_ALL; echo aside >&2; printf 'é\\377 no newline'"
    assert host.run(script) == "0\n/\n0077\nC\né\ufffd no newline"
    with pytest.raises(KeelwrightError) as raised:
        host.run("echo 'the disk is full' >&2; exit 1")
    assert raised.value.message == "cp1: could not do the job: the disk is full"


FAILURES = {
    "a silent failure gives its status": ("echo output; exit 7", "exit status 7$"),
    "the first failing command ends it": ("false\ntouch /run/after", "exit status 1$"),
    "an unset variable ends it": ("echo $nonsense\ntouch /run/after", ".*nonsense"),
    "a long complaint gives its end": ("seq 100 >&2; exit 1", "95\n96\n97\n98\n99\n100$"),
    "a syntax error runs nothing": ("touch /run/after\nif then", ".*[Ss]yntax error"),
}


@pytest.mark.parametrize(("script", "cause"), FAILURES.values(), ids=FAILURES)
def test_a_failure_names_the_host_the_activity_and_the_cause(host, script, cause):
    with pytest.raises(KeelwrightError, match=f"^cp1: could not do the job: {cause}") as raised:
        host.run(script)
    assert not isinstance(raised.value, UnreachableError)
    assert not host.path("/run/after").exists()


def test_a_script_is_in_no_argument_list_on_the_host(host):
    seen = host.run("password=hunter2; cat /proc/[0-9]*/cmdline || true")
    assert "sshd" in seen
    assert "hunter2" not in seen


def test_what_is_sent_after_the_script_is_data(host):
    data = b"touch /run/after\n}\n" + random.Random(1).randbytes(5_000_000)

    async def scenario():
        async with host.login() as shell, shell.converse('read -r a; echo "got $a"; sha256sum', "talk") as script:
            await script.send(b"exit 1\n")
            assert await script.read_line() == "got exit 1"
            await script.send(data)
            assert await script.finish() == f"{hashlib.sha256(data).hexdigest()}  -\n"

    asyncio.run(scenario())


def test_data_that_a_script_leaves_unread_is_not_run(host):
    async def scenario():
        async with host.login() as shell, shell.converse("read -r a; echo done", "talk") as script:
            await script.send(b"read\ntouch /run/after\n")
            assert await script.finish() == "done\n"

    asyncio.run(scenario())
    assert not host.path("/run/after").exists()


def test_sending_to_a_script_that_has_failed_raises_its_complaint(host):
    async def scenario():
        async with host.login() as shell, shell.converse("echo 'no space' >&2; exit 1", "unpack") as script:
            for _ in range(100):
                await script.send(bytes(1_000_000))

    with pytest.raises(KeelwrightError, match=r"^cp1: could not unpack: no space$"):
        asyncio.run(scenario())


def test_a_script_cut_short_at_any_byte_does_nothing(host):
    """The login shell keeps what goes over the wire, and each prefix of that is then given to sh."""
    host.put("/run/root/.bashrc", "exec < <(tee /run/wire)\n")
    host.run("echo first >>/run/effects\necho second >>/run/effects")
    asyncio.run(until(lambda: host.path("/run/wire").read_bytes().endswith(b"}\n")))
    host.put("/run/root/.bashrc", "")
    host.put("/run/effects", "")
    whole = len(host.path("/run/wire").read_bytes().rstrip())
    replay = "for length in $(seq {} {}); do head -c $length /run/wire | sh -s >/dev/null 2>&1 || true; done"
    host.run(replay.format(1, whole - 1))
    assert host.path("/run/effects").read_text() == ""
    host.run(replay.format(whole, whole))
    assert host.path("/run/effects").read_text() == "first\nsecond\n"


def test_more_scripts_than_sshd_allows_sessions_overlap_and_all_finish(host):
    def meeting(number):
        return f"touch /run/met/{number}; until [ $(ls /run/met | wc -l) -ge {SESSIONS} ]; do sleep 0.02; done"

    async def scenario():
        async with host.login() as shell:
            return await asyncio.gather(*(shell.run(f"{meeting(n)}; echo {n}", "count") for n in range(60)))

    host.path("/run/met").mkdir()
    assert asyncio.run(scenario()) == [f"{number}\n" for number in range(60)]


def test_scripts_that_outlast_our_patience_are_given_up_and_make_room(host):
    async def scenario():
        async with host.login() as shell:
            hung = (shell.run("sleep 600", "wait", timeout=0.3) for _ in range(SESSIONS))
            errors = await asyncio.gather(*hung, return_exceptions=True)
            assert {type(error) for error in errors} == {UnreachableError}
            assert all(error.message.startswith("cp1: could not wait within") for error in errors)
            assert await shell.run("echo fine", "go on") == "fine\n"

    asyncio.run(scenario())


@pytest.mark.timeout(15)
def test_patience_also_runs_out_on_a_login_shell_that_hangs(host):
    async def scenario():
        async with host.login() as shell:
            await shell.run("true", "begin", timeout=0.2)

    host.put("/run/root/.bashrc", "sleep 600\n")
    with pytest.raises(UnreachableError, match="could not begin within"):
        asyncio.run(scenario())


def test_a_host_that_dies_is_unreachable_for_the_running_script_and_the_next(host):
    async def scenario():
        async with host.login() as shell:
            running = asyncio.create_task(shell.run("touch /run/begun; sleep 600", "wait"))
            await until(host.path("/run/begun").exists)
            assert shell.is_open
            host.power_off()
            for attempt in (running, shell.run("true", "wait")):
                with pytest.raises(UnreachableError, match=r"^cp1: the connection was lost while trying to wait"):
                    await attempt
            assert not shell.is_open

    asyncio.run(scenario())


def test_a_large_script_and_a_large_answer_arrive_whole(host):
    text = "é'\"$x\\" * 400_000
    assert host.run(f"printf %s {shlex.quote(text)}") == text


def test_a_tunnel_is_made_once_carries_data_and_ends_with_its_connection(host):
    async def shout(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    async def scenario():
        async with await asyncio.start_server(shout, "127.0.0.1", 0) as server, host.login() as shell:
            target = server.sockets[0].getsockname()
            (port,) = set(await asyncio.gather(*(shell.tunnel(*target) for _ in range(3))))
            assert port != target[1]
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"ahoy\n")
            assert await reader.read() == b"AHOY\n"
            writer.close()
        await until(lambda: not shell.is_open)
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection("127.0.0.1", port)

    asyncio.run(scenario())
