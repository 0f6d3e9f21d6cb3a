"""From `cargo package`'s output and from a git URL, the crate installs outside the checkout and runs the loop."""

import json
import os
import shutil
from pathlib import Path

import pytest

from lab import Application, Tidemark, assert_same, create_orders
from lab.commands import REPOSITORY, run
from lab.server import unique_name

pytestmark = pytest.mark.timeout(1800)


def from_package(metadata, outside):
    (package,) = metadata["packages"]
    crate = f"{package['name']}-{package['version']}"
    run("cargo", "package", "--locked", "--no-verify", "--allow-dirty", cwd=REPOSITORY)
    # Fresh timestamps (-m), or cargo would take the checkout's build for a build of these files.
    run("tar", "-xmf", Path(metadata["target_directory"]) / "package" / f"{crate}.crate", cwd=outside)
    # As the checkout's debug build, whose dependencies then serve again.
    return "--path", crate, "--features=failpoints"


def from_git(_metadata, outside):
    """A repository of the files as they are now, committed or not."""
    repository = outside / "tidemark"
    shutil.copytree(REPOSITORY, repository, ignore=shutil.ignore_patterns(".*", "target"))
    # Cargo ignores the timestamps of a git checkout, and would install an earlier build. A new feature outdates that.
    manifest = repository / "Cargo.toml"
    manifest.write_text(manifest.read_text().replace("[features]", f"[features]\n{unique_name('unused')} = []"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgSign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "--message=Test")):
        run("git", *command, cwd=repository)
    return "--git", repository.as_uri()


@pytest.fixture(scope="module", params=[from_package, from_git])
def installed(request, tmp_path_factory):
    outside = tmp_path_factory.mktemp("install")
    metadata = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=REPOSITORY).stdout)
    origin = request.param(metadata, outside)

    env = {**os.environ, "CARGO_BUILD_BUILD_DIR": metadata["build_directory"], "CARGO_INCREMENTAL": "0"}
    install = ("cargo", "install", "--locked", "--debug", *origin, "--root", outside)
    built = run(*install, cwd=outside, env=env, timeout=1500)
    print(built.stderr)
    assert "Compiling tidemark-cdc" in built.stderr
    return Tidemark(outside / "bin/tidemark")


@pytest.mark.default_cases(installed=from_package)
def test_the_installed_binary_recovers_from_a_gap(installed, source, sink, make_stream):
    orders = create_orders(source, rows=1000)
    stream = make_stream(source, sink, [orders], tidemark=installed)
    stream.command("preflight")
    stream.catch_up()
    assert_same(source, sink, orders)

    with Application(source, orders) as application:
        application.wait_for(10)
        source.server.lose_slot(stream.slot)
        assert stream.report("check", expect=1)["level"] == "gap_detected"
        stream.catch_up(expect=1)
        stream.resync()
        application.wait_for(10)

    stream.catch_up()
    stream.command("compare")
    assert_same(source, sink, orders)
