"""The lists of commands in `--help`: grouped by task, and with each description whole."""

from typing import Any

from typer.core import TyperGroup

TASKS = {
    "Write the cluster file": ("init", "validate", "schema", "import", "adopt"),
    "Create and change a cluster": ("plan", "apply", "rollback", "rotate", "bundle", "destroy"),
    "Check a cluster": ("status", "verify", "history", "audit", "monitoring", "diagnose"),
    "Access a cluster": ("kubeconfig", "logs", "exec", "ssh"),
    "Maintain hosts": ("patch", "reboot", "maintenance", "replace", "reconcile"),
    "Back up and recover": ("backup", "recover", "etcd"),
    "Rehearse": ("rehearse", "lab", "witness", "drill"),
}


class Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Otherwise Typer takes the first sentence and cuts it to one line, here and in a shell's completion.
        for command in self.commands.values():
            command.short_help = " ".join((command.help or "").split("\n\n")[0].split())


class CommandsByTask(Commands):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        listed = {name for names in TASKS.values() for name in names}
        others = tuple(name for name in self.commands if name not in listed)
        width = max(map(len, self.commands))
        for task, names in (TASKS | {"Other commands": others}).items():
            if names:
                with formatter.section(task):
                    formatter.write_dl([(name.ljust(width), self.commands[name].short_help) for name in names])
