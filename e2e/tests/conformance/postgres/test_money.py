"""`money` where the database's locale does not have two fractional digits."""

from decimal import Decimal

import pytest

from lab import tools


@pytest.mark.default_cases(destination=["postgres", "clickhouse", "redis"], locale="ja_JP")
@pytest.mark.parametrize(("locale", "amount"), [("ja_JP", "1500"), ("ar_KW", "1500.125")])
def test_money_keeps_its_amount(start_postgres, sink, make_stream, monkeypatch, locale, amount):
    monkeypatch.setenv("LOCPATH", str(tools.locales("ja_JP", "ar_KW")))
    source = start_postgres({"lc_monetary": f"{locale}.UTF-8"}).create_database()
    source.query("CREATE TABLE t (id money PRIMARY KEY, price money, history money[])")
    source.query(f"INSERT INTO t VALUES (1, {amount})")
    stream = make_stream(source, sink, ["t"])
    assert "Add history to the table's `exclude`" in stream.catch_up(expect=2).stderr
    stream.spec["tables"][0]["exclude"] = ["history"]
    stream.catch_up()
    source.query(f"INSERT INTO t VALUES (2, (-{amount})::money)")
    stream.catch_up()
    source.query(f"INSERT INTO t VALUES (3, {amount})")
    stream.resync()
    stream.catch_up()

    rows = {tuple(map(Decimal, row)) for row in sink.texts("t", "id", "price")}
    assert rows == {(1, Decimal(amount)), (2, -Decimal(amount)), (3, Decimal(amount))}
    assert stream.report("compare")["equal"]
