"""Steps that exchange a component of kubeadm's for ours, and back. Each can be cut short between its scripts."""

from keelwright.model import services as named
from keelwright.model.steps import takeover as steps
from tests.simulation.failures import require
from tests.simulation.handlers.context import handles
from tests.simulation.handlers.units import pause, restart

_PKI = "pki"


@handles(steps.TakeOver)
def _take_over(context, step):
    world, machine, name = context.world, context.machine(step), step.component
    if name == named.API_BALANCER:
        yield from _replace_proxy(context, step)
        return
    machine.is_proxy_bypassed |= step.bypasses_proxy
    if name == named.API_SERVER and name in machine.of_kubeadm:
        # A reboot ends the bypass.
        direct = [each.name for each in world.machines.values() if each.has_proxy and not each.is_proxy_bypassed]
        require(not direct or world.failed, f"clients will reconnect through the proxy of {direct}")
    if name == named.ETCD:
        require(step.is_unit == (name in machine.of_kubespray), f"etcd on {step.host} is stopped in the wrong way")
        if step.with_api_server:
            machine.parked |= machine.of_kubeadm & {named.API_SERVER}
            machine.of_kubeadm -= {named.API_SERVER}
            machine.stop(named.API_SERVER)
        if step.stops_kubelet:
            machine.stop(named.KUBELET)
        pause(world, machine, name)
        # systemd starts Kubespray's unit again after ten seconds, and the model would at once.
        if not step.is_unit:
            yield
    machine = context.machine(step)
    machine.parked |= machine.of_kubeadm & {name}
    machine.of_kubeadm -= {name}
    if name != named.KUBELET:
        machine.stop(name)
        _start_kubelet(machine)
        yield
    if name == named.ETCD:
        machine = context.machine(step)
        machine.marker, machine.has_kubeadms_data = context.record.etcd_token, False
        yield
    yield from restart(context, step)


def _replace_proxy(context, step):
    machine = context.machine(step)
    old = [each.name for each in context.world.machines.values() if named.API_SERVER in each.of_kubeadm]
    require(not old, f"the proxy on {step.host} is stopped while it has connections to {old}")
    machine.is_proxy_bypassed = True
    machine.parked |= {step.component}
    yield
    machine = context.machine(step)
    machine.rewrite(step.rewrite)
    machine.load(step.component)
    require(machine.balancer_serves_localhost, f"nothing serves localhost on {step.host}")
    machine.is_proxy_bypassed = False


def _restore_proxy(context, step):
    machine = context.machine(step)
    machine.is_proxy_bypassed = True
    machine.rewrite(step.rewrite)
    if step.component in machine.processes:
        machine.load(step.component)
    yield
    machine = context.machine(step)
    require(not machine.balancer_serves_localhost, f"the proxy on {step.host} finds its port taken")
    machine.parked -= {step.component}
    machine.is_proxy_bypassed = False


@handles(steps.GiveBack)
def _give_back(context, step):
    world, machine, name = context.world, context.machine(step), step.component
    if name == named.API_BALANCER:
        yield from _restore_proxy(context, step)
        return
    if step.with_api_server and named.API_SERVER not in machine.of_kubeadm:
        machine.stop(named.API_SERVER)
    require(_PKI not in machine.parked, f"kubeadm's {name} starts on {step.host} without its certificates")
    machine.change(name, starts_at_boot=False)
    if name not in machine.of_kubeadm:
        pause(world, machine, name)
    if name == named.KUBELET:
        del machine.units[name]
    yield
    machine = context.machine(step)
    machine.has_kubeadms_data |= name == named.ETCD
    machine.of_kubeadm |= {name}
    _start_kubelet(machine)
    yield from context.until(lambda: world.is_ready(step.host, name), f"{step.host}: {name} is not ready")
    context.machine(step).parked -= {name}


@handles(steps.ParkCertificates)
def _park_certificates(context, step):
    machine = context.machine(step)
    require(step.back or not machine.of_kubeadm, f"{sorted(machine.of_kubeadm)} on {step.host} lose their certificates")
    machine.parked = machine.parked - {_PKI} if step.back else machine.parked | {_PKI}


@handles(steps.Withdraw)
def _withdraw(context, step):
    machine = context.identified(step)
    require(not machine.parked, f"{sorted(machine.parked)} are still parked on {step.host}")
    require(not machine.is_proxy_bypassed, f"the clients of the proxy on {step.host} lose our balancer")
    processes = {name: each for name, each in machine.processes.items() if name in machine.of_kubeadm}
    data, machine.data = (machine.data, {}) if machine.has_kubeadms_data else ({}, machine.data)
    machine.erase_root()
    machine.set_all_aside()
    machine.processes, machine.data = processes, data


def _start_kubelet(machine) -> None:
    if named.KUBELET not in {*machine.processes, *machine.of_kubeadm}:
        machine.load(named.KUBELET)
