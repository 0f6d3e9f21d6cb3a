"""Each test here runs for every pair of a source and a sink that has a fixture.

`lab.selection` says which of them run by default.
"""

from contextlib import ExitStack

import pytest

from conformance import SINKS, SOURCES, Sink, Source
from conformance.clickhouse import ClickHouseSink
from lab.sqlserver import REAL_SERVER


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if REAL_SERVER and item.get_closest_marker("standin"):
            return False
        params = item.callspec.params if hasattr(item, "callspec") else {}
        source, sink = SOURCES.get(params.get("origin"), Source), SINKS.get(params.get("destination"), Sink)
        if not source.can_break and item.get_closest_marker("breaks_servers"):
            return False
        return not item.get_closest_marker("sabotages") or bool(sink.commit_marker)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def shared_server():
    """One server for each fixture class, started when first needed."""
    servers = {}
    with ExitStack() as stack:

        def server(fixture):
            if fixture not in servers:
                servers[fixture] = stack.enter_context(fixture.server_class())
            return servers[fixture]

        yield server
        for fixture, used in servers.items():
            if fixture in SOURCES.values():
                fixture.review(used)


@pytest.fixture
def connect(request, shared_server, cleanup):
    def make(fixture):
        breaks = request.node.get_closest_marker("breaks_servers")
        server = cleanup.enter_context(fixture.server_class()) if breaks else shared_server(fixture)
        return fixture(server.create_database() if breaks else cleanup.enter_context(server.create_database()))

    return make


@pytest.fixture(params=SOURCES, ids="from_{}".format)
def origin(request, connect):
    return connect(SOURCES[request.param])


@pytest.fixture(params=SINKS, ids="to_{}".format)
def destination(request, connect):
    return connect(SINKS[request.param])


@pytest.fixture
def pipe(origin, destination, make_stream):
    """`pipe(tables, **spec)` makes a stream from the one to the other."""
    return lambda tables, **options: make_stream(origin.database, destination.database, tables, **options)


@pytest.fixture
def clickhouse(connect):
    return connect(ClickHouseSink)


@pytest.fixture
def started(make_stream):
    """`started(source, sink, *tables)` copies the tables."""

    def start(source, sink, *tables, **options):
        stream = make_stream(source.database, sink.database, tables, **options)
        stream.catch_up()
        return stream

    return start
