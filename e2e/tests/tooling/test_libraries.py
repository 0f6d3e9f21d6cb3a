"""The fetched servers start on a minimal system, whatever else this machine has installed."""

import os
import re
from pathlib import Path

import pytest

from lab import tools
from lab.commands import run

# What the C and C++ runtimes, apt and the essential packages of Debian and Ubuntu provide.
MINIMAL_SYSTEM_LIBRARIES = {
    *("libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libutil", "libgcc_s", "libstdc++"),
    *("libaudit", "libcap", "libcap-ng", "libgcrypt", "libgpg-error", "liblz4", "liblzma", "libpam"),
    *("libsystemd", "libz", "libzstd"),
}
FETCH_PROGRAM = {
    "postgres": lambda: tools.postgres() / "postgres",
    "oldest-postgres": lambda: tools.postgres(tools.OLDEST_POSTGRES) / "postgres",
    "mysql": tools.mysql,
    "mariadb": tools.mariadb,
    "mongod": lambda: tools.mongodb() / "mongod",
    "mongos": lambda: tools.mongodb() / "mongos",
    "redis": tools.redis,
    "valkey": tools.valkey,
    "clickhouse": tools.libchdb,
    "pgbouncer": tools.pgbouncer,
    "nginx": tools.nginx,
    "containerd": lambda: tools.containerd() / "containerd",
    "etcd": lambda: tools.kubernetes_node() / "etcd",
    "kube-apiserver": lambda: tools.kubernetes_node() / "kube-apiserver",
    "kubelet": lambda: tools.kubernetes_node() / "kubelet",
    "runc": lambda: tools.kubernetes_node() / "runc",
}


def find_external_libraries(program, environment):
    """Returns the libraries of `program` that are missing, or come from neither the lab nor a minimal system."""
    assert program.is_file()
    result = run("ldd", program, env=environment, check=False)
    assert result.returncode == 0 or "not a dynamic executable" in result.stderr, result.stderr
    return [
        name
        for name, path in re.findall(r"^\s*(lib\S+) => (not found|\S+)", result.stdout, re.MULTILINE)
        if not Path(path).is_relative_to(tools.cache()) and name.split(".so")[0] not in MINIMAL_SYSTEM_LIBRARIES
    ]


@pytest.mark.parametrize("name", FETCH_PROGRAM)
def test_a_server_needs_only_fetched_and_minimal_system_libraries(name):
    fetched = FETCH_PROGRAM[name]()
    if isinstance(fetched, tools.DebianServer):
        assert find_external_libraries(fetched.program, fetched.environment) == []
    else:
        assert find_external_libraries(fetched, os.environ) == []


def test_a_library_outside_the_lab_is_reported_even_if_installed():
    libraries = find_external_libraries(tools.mariadb().program, {"PATH": os.environ["PATH"]})

    assert {"libaio", "libssl"} <= {name.split(".so")[0] for name in libraries}
