"""The file of records: its limits, its faults, and what never reaches it."""

import asyncio
import os
import resource
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import msgspec
import pytest

from gateway.chat.errors import context_exceeded, worker_error
from gateway.observe.history import keeper
from gateway.observe.history.database import DAY, Database, Row
from gateway.observe.history.keeper import History
from gateway.observe.history.redaction import redacted
from gateway.observe.records import MAX_TURNED_AWAY, Figures, Query, figures_of
from gateway.observe.trace import Received, Resolution, Trace
from gateway.observe.why import explain_ended

MIB = 1 << 20
FORMAT_1 = (
    '{"time":"2026-03-01T14:00:00.000+00:00","id":"a","route":"/v1/messages","model":"m",'
    '"status":200,"outcome":"ok","error":null,"finish":"stop","seconds":80.0,"queue_seconds":0.0,'
    '"load_seconds":null,"prompt_seconds":79.0,"reply_seconds":1.0,"cache_miss":null,'
    '"first_token_seconds":79.0,"tokens":{"prompt":9000,"cached":0,"output":9,"reasoning":0},'
    '"repairs":{},"recoveries":{},"relayed":false,"key":"","path":"/v1/messages",'
    '"asked_model":"m","message":null,"tokens_per_second":9.0,"fallback_cause":null,'
    '"fallback_error":null,"placement_warning":null,"was_repeating":false,"phase":"reply",'
    '"prompt_tokens":9000,"processed_tokens":9000}'
)


def record(id, age=0, **fields):
    ended = datetime.fromtimestamp(time.time() - age, UTC).isoformat(timespec="milliseconds")
    return figures_of(Trace(id=id), "") | {"time": ended} | fields


def ids(database, **filters):
    return [each["id"] for each in database.search(Query(**filters), "run", time.time())]


def write(database, *records, **flags):
    database.write([Row(each, **flags) for each in records], time.time())


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path / "requests" / "host_127.0.0.1_8080.sqlite", 30, MIB)


def test_a_record_of_the_first_format_is_explained():
    figures = msgspec.json.decode(FORMAT_1, type=Figures)
    assert any("The prompt took 79.0 s" in sentence for sentence in explain_ended(figures))
    # A new field must be optional, and `redacted` must take it out if it may hold a client's text.
    assert figures.keys() == Figures.__annotations__.keys()


def test_only_the_owner_can_read_it(database):
    write(database, record("a"))
    assert [path.stat().st_mode & 0o77 for path in (database.path, database.path.parent)] == [0, 0]


def test_it_is_searched_by_time_slowness_and_id(database):
    write(database, record("aa", 3 * DAY, seconds=90), record("ab", DAY, seconds=79), record("b"))
    assert ids(database) == ["b", "ab", "aa"] and ids(database, last=1) == ["b"]
    assert ids(database, slower_than=30) == ids(database, id="a") == ["ab", "aa"]
    assert ids(database, slower_than=30, since=time.time() - 2 * DAY) == ["ab"]
    assert ids(database, id="%") == []


def test_old_records_leave_the_file_while_no_request_comes(database):
    write(database, record("old-request", 29 * DAY), record("new"))
    database.tidy(time.time() + 2 * DAY)
    assert ids(database) == ["new"]


def test_the_oldest_go_when_the_size_is_reached(database):
    write(database, *(record(str(age), age) for age in range(3000)))
    kept = ids(database, last=3000)
    assert MIB * 0.8 < database.path.stat().st_size <= MIB
    assert kept == [str(age) for age in range(len(kept))]


def test_strangers_push_out_only_each_other(database):
    write(database, record("ours", 1000))
    write(database, *(record(str(age), age) for age in range(200)), turned_away=True)
    assert ids(database) == [*map(str, range(MAX_TURNED_AWAY)), "ours"]


def test_a_running_request_is_listed_only_by_a_later_run(database):
    write(database, record("ours"), running_in="run")
    write(database, record("earlier"), running_in="another")
    assert ids(database) == ["earlier"]


def test_another_gateways_file_is_removed_by_its_own_limit(database):
    others = [Database(database.path.with_name(f"{days}.sqlite"), days, MIB) for days in (1, 90)]
    for other in others:
        write(other, record("a"))
    database.tidy(time.time() + 31 * DAY)
    assert [other.path.exists() for other in others] == [False, True]


def test_keeping_none_removes_only_our_own_file(database):
    other = Database(database.path.with_name("other.sqlite"), 30, MIB)
    for each in (database, other):
        write(each, record("a"))
    Database(database.path, 0, MIB).tidy(time.time() + 1)
    assert list(database.path.parent.iterdir()) == [other.path]


def test_a_record_that_cannot_be_written_or_read_costs_no_other(database):
    write(database, record("a"), record("b", message="\udcff"), record("c"))
    with closing(sqlite3.connect(database.path)) as connection, connection:
        connection.execute("UPDATE requests SET record = CAST(x'7bff' AS TEXT) WHERE id = 'c'")
    assert ids(database) == ["a"]


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def full(_):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def read_only(path):
    if os.geteuid() == 0:
        pytest.skip("root may write to any file")
    path.chmod(0o400)
    yield
    path.chmod(0o600)


@contextmanager
def from_a_newer_version(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
        yield
        connection.execute("PRAGMA user_version = 1")


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("fault", [locked, full, read_only, from_a_newer_version])
def test_a_record_waits_until_the_file_can_be_written(database, fault, monkeypatch):
    monkeypatch.setattr(keeper, "TICK_SECONDS", 0.01)
    warnings = []
    monkeypatch.setattr(keeper.logger, "warning", lambda *words: warnings.append(words))
    write(database, record("before", 1))

    async def run():
        history = History(database, str)
        writing = asyncio.create_task(history.keep_writing(list))
        with fault(database.path):
            history.add(record("during"), turned_away=False)
            await until(lambda: warnings)
            _, problem = await history.search(Query())
        assert str(database.path) in problem
        await until(lambda: len(ids(database)) == 2)
        writing.cancel()
        await history.close()
        return await history.search(Query())

    found, problem = asyncio.run(run())
    assert [each["id"] for each in found] == ["during", "before"]
    assert problem is None and len(warnings) == 1


@pytest.mark.parametrize("intact_bytes", [0, 4096])
def test_a_damaged_file_is_set_aside(database, intact_bytes):
    write(database, record("before"))
    damaged = database.path.read_bytes()[:intact_bytes].ljust(database.path.stat().st_size, b"x")
    database.path.write_bytes(damaged)
    with pytest.raises(sqlite3.DatabaseError):
        write(database, record("after"))
    write(database, record("after"))
    assert ids(database) == ["after"]
    assert database.path.with_suffix(".sqlite.damaged").read_bytes() == damaged


@pytest.mark.parametrize(
    "error",
    [
        *(worker_error(status, {"message": "SECRET"}) for status in (400, 401, 429, 500, 503)),
        worker_error(400, {"message": "SECRET", "type": "exceed_context_size_error"}),
    ],
)
def test_what_a_worker_may_have_quoted_is_not_kept(error):
    trace = Trace(
        received=Received(path="/SECRET", model="SECRET"),
        resolution=Resolution("m", True, error.message, error.code),
    )
    trace.fail(error)
    figures = figures_of(trace, "")
    assert "SECRET" in figures["message"] and "SECRET" not in str(redacted(figures, lambda _: ""))


def test_the_gateways_own_words_are_kept():
    trace = Trace()
    trace.fail(context_exceeded(9000, 8192, "raise `ctx-size`"))
    assert redacted(figures_of(trace, ""), str)["message"] == trace.error_message
