"""The lab by hand."""

import argparse
import os
import shlex
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from lab import node, tools
from lab.application import create_orders
from lab.clickhouse import ClickHouse
from lab.cluster import LocalCluster
from lab.commands import LabError, unwind_on_signals
from lab.image import TAG, build_image
from lab.postgres import Postgres

# With `orders`, these are the tables that config/samples name.
CUSTOMERS = """
    CREATE TABLE public.customers (id integer PRIMARY KEY, name text NOT NULL, card_number text);
    INSERT INTO public.customers SELECT n, 'Customer ' || n, lpad(n::text, 16, '0') FROM generate_series(1, 1000) AS n
"""


def install(_: argparse.Namespace) -> None:
    fetchers = [tools.postgres, tools.libchdb, tools.kubernetes_clients, tools.shellcheck, tools.mongodb]
    fetchers += [tools.powershell, tools.script_dom, tools.mysql]
    fetchers += [tools.redis, tools.valkey]
    fetchers += [tools.actionlint, tools.lua]
    if node.obstacle() is None:
        fetchers += [tools.kubernetes_node, tools.containerd, tools.busybox]
    if shutil.which("apt-get"):
        fetchers.append(tools.promtool)
    tools.postgres(tools.OLDEST_POSTGRES)
    tools.mariadb()
    tools.pgbouncer()
    tools.nginx()
    for fetch in fetchers:
        fetch()


def up(options: argparse.Namespace) -> None:
    unwind_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        source = stack.enter_context(Postgres(major=options.postgres)).create_database("shop")
        create_orders(source, rows=1000)
        source.query(CUSTOMERS)
        databases = {
            "SOURCE_URL": source,
            "POSTGRES_SINK_URL": stack.enter_context(Postgres(major=options.postgres)).create_database("replica"),
            "CLICKHOUSE_SINK_URL": stack.enter_context(ClickHouse()).create_database("analytics"),
        }
        exports = {name: database.url for name, database in databases.items()}
        programs = [source.server.programs]
        if options.cluster:
            cluster = stack.enter_context(LocalCluster())
            for archive in options.image:
                cluster.load_image(archive)
            exports |= {f"POD_{name}": cluster.url(database) for name, database in databases.items()}
            exports |= {name: cluster.env[name] for name in ("KUBECONFIG", "KUBECACHEDIR")}
            programs.append(tools.kubernetes_clients())
        for name, value in exports.items():
            print(f"export {name}={shlex.quote(value)}")
        print(f"export PATH={shlex.quote(':'.join(map(str, programs)))}:$PATH")
        print(f"# Up. Ctrl-C or `kill {os.getpid()}` removes everything.", flush=True)
        signal.pause()


def image(options: argparse.Namespace) -> None:
    print(build_image(options.binary, options.archive, options.tag))


def tool(options: argparse.Namespace) -> None:
    command: list[str | Path]
    if options.name == "actionlint":
        command = [tools.actionlint(), f"-shellcheck={tools.shellcheck()}"]
    else:
        command = [tools.shellcheck() if options.name == "shellcheck" else tools.kubernetes_clients() / options.name]
    os.execv(command[0], [*command, *options.arguments])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab", description=__doc__)
    commands = parser.add_subparsers(required=True)

    commands.add_parser("install", help="fetch every program now, not on first use").set_defaults(run=install)

    command = commands.add_parser("up", help="run a source and both sinks until interrupted")
    command.add_argument("--postgres", type=int, default=tools.POSTGRES_MAJOR, metavar="MAJOR")
    command.add_argument("--cluster", action="store_true", help="also run a Kubernetes node")
    command.add_argument("--image", type=Path, action="append", default=[], help="an archive to load into the node")
    command.set_defaults(run=up)

    command = commands.add_parser("image", help="pack a binary into a container image")
    command.add_argument("binary", type=Path)
    command.add_argument("archive", type=Path)
    command.add_argument("--tag", default=TAG)
    command.set_defaults(run=image)

    command = commands.add_parser("tool", help="run one of the lab's programs")
    command.add_argument("name", choices=["actionlint", "helm", "kubectl", "shellcheck"])
    command.add_argument("arguments", nargs=argparse.REMAINDER)
    command.set_defaults(run=tool)

    options = parser.parse_args()
    try:
        options.run(options)
    except (LabError, OSError) as error:
        sys.exit(f"lab: {error}")


if __name__ == "__main__":
    main()
