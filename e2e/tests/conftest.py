"""Fixtures of all suites. Servers last for the run, and each test gets databases of its own."""

import os
from contextlib import ExitStack

import pytest

from lab import Authority, ClickHouse, Postgres, Stream, Tidemark
from lab.cluster import cluster_for_tests
from lab.commands import REPOSITORY
from lab.connect import KafkaConnect
from lab.guarded import Guarded
from lab.image import TAG, build_image
from lab.nginx import Nginx
from lab.pgbouncer import PgBouncer
from lab.server import unique_name


@pytest.fixture
def cleanup():
    """An ExitStack that closes when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def source_server():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_sink_server():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse_sink_server():
    with ClickHouse() as server:
        yield server


@pytest.fixture
def source(source_server):
    with source_server.create_database() as database:
        yield database


@pytest.fixture
def postgres_sink(postgres_sink_server):
    with postgres_sink_server.create_database() as database:
        yield database


@pytest.fixture
def clickhouse_sink(clickhouse_sink_server):
    with clickhouse_sink_server.create_database() as database:
        yield database


@pytest.fixture(params=["postgres", "clickhouse"])
def sink(request):
    return request.getfixturevalue(f"{request.param}_sink")


@pytest.fixture
def start_postgres(cleanup):
    """Starts servers that end with the test. Takes the arguments of `Postgres`."""
    return lambda *arguments, **options: cleanup.enter_context(Postgres(*arguments, **options))


@pytest.fixture
def start_clickhouse(cleanup):
    """Starts servers that end with the test. Takes the arguments of `ClickHouse`."""
    return lambda **options: cleanup.enter_context(ClickHouse(**options))


@pytest.fixture
def start_pgbouncer(cleanup):
    """Starts poolers that end with the test. Takes the arguments of `PgBouncer`."""
    return lambda *arguments, **options: cleanup.enter_context(PgBouncer(*arguments, **options))


@pytest.fixture
def start_nginx(cleanup):
    """Starts proxies that end with the test. Takes the arguments of `Nginx`."""
    return lambda *arguments, **options: cleanup.enter_context(Nginx(*arguments, **options))


@pytest.fixture
def private_postgres(start_postgres):
    """A server that the test may break."""
    return start_postgres()


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "certificates")


@pytest.fixture(scope="session")
def tidemark():
    return Tidemark()


@pytest.fixture(scope="session")
def tidemark_with_failpoints():
    return Tidemark(os.environ.get("TIDEMARK_FAILPOINTS_BIN") or REPOSITORY / "target/tidemark-failpoints")


@pytest.fixture
def make_stream(tmp_path):
    """`make_stream(source, sink, tables, **spec)`. Its workers are killed when the test ends."""
    with ExitStack() as streams:

        def make(source, sink, tables=("public.orders",), **options):
            directory = tmp_path / unique_name("stream")
            return streams.enter_context(Stream(source, sink, tables, directory, **options))

        yield make


@pytest.fixture(scope="session")
def cluster():
    with cluster_for_tests() as chosen:
        yield chosen


@pytest.fixture(scope="session")
def image(cluster, tidemark):
    """The tag of an image of the binary under test, loaded into the cluster."""
    cluster.load_image(build_image(tidemark.path, cluster.directory / "tidemark.tar"))
    return TAG


@pytest.fixture
def make_guarded(cleanup, tmp_path):
    """Takes a manifest's source, its tables, its URL and its password."""

    def make(source, tables, url, password):
        guarded = Guarded(cleanup.enter_context(KafkaConnect("orders")), tmp_path, source, tables)
        guarded.env |= {"TIDEMARK_SOURCE_URL": url, "TIDEMARK_SOURCE_PASSWORD": password}
        return guarded

    return make
