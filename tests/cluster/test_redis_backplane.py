import signal
import time
import traceback
from contextlib import ExitStack

import pytest
from cluster_app import Ask, build
from clusters import Cluster, Member, Redis
from support import frame, wait_until

import fastreactor
from fastreactor.cluster import RedisBackplane, redis_publisher
from fastreactor.framing import Framer, Message


@pytest.fixture
def redis(tmp_path, no_leaks):
    with Redis(tmp_path) as redis:
        yield redis


@pytest.fixture
def node(redis):
    """Starts a server on the backplane, and gives a connection to it, which has the server as `server`."""
    with ExitStack() as cleanup:

        def start(url=redis.url, **options):
            server = build(**options)
            server.backplane = RedisBackplane(url)
            server.listen(0)
            cleanup.enter_context(server)
            member = cleanup.enter_context(Member(server.addresses[0]))
            member.server = server
            return member

        yield start


def numbers(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def test_nodes_share_groups_in_order_across_groups_and_without_echoes(node):
    sender, member = node(), node(dispatch="queue")
    for group in b"0", b"1", b"2":
        sender.ask(Ask.JOIN, group)
        member.ask(Ask.JOIN, group)
    sender.sendall(b"".join(frame(Ask.SAY, b"%d %d" % (number // 7 % 3, number)) for number in range(3000)))
    sender.sendall(frame(Ask.SHOUT, b"end"))
    member.hear(*numbers(0, 3000))
    for each in sender, member:
        each.expect(frame(Ask.SHOUT, b"end"))


def test_node_subscribes_only_where_it_has_members(node, redis):
    member, _ = node(), node()
    member.ask(Ask.JOIN, b"room")
    wait_until(lambda: redis.subscribers("room") == 1)
    member.close()
    wait_until(lambda: redis.subscribers("room") == 0)


def test_message_sent_just_after_a_join_arrives_once_and_in_order(node):
    sender, joiner = node(), node()
    joiner.ask(Ask.JOIN, b"old")
    for number in range(100):
        joiner.ask(Ask.JOIN, b"new%d" % number)
        sender.server.group(f"new{number}").send(b"first", id=Ask.SAY)
        sender.server.group("old").send(b"second", id=Ask.SAY)
        joiner.hear(b"first", b"second")


def test_newcomer_gets_no_history(node):
    sender, early, late = node(), node(), node()
    early.ask(Ask.JOIN, b"room")
    sender.say(b"room", b"before")
    early.hear(b"before")
    time.sleep(0.3)  # a join's time is known only to within a round trip
    late.ask(Ask.JOIN, b"room")
    sender.say(b"room", b"after")
    late.hear(b"after")


@pytest.mark.parametrize("suffix", ["/1", "?prefix=other"])
def test_database_number_or_prefix_keeps_apps_apart(node, redis, suffix):
    stranger, sender, member = node(redis.url + suffix), node(), node()
    member.ask(Ask.JOIN, b"room")
    stranger.say(b"room", b"foreign")
    wait_until(lambda: stranger.server.backplane.progress)
    sender.say(b"room", b"ours")
    member.hear(b"ours")


def test_restart_of_redis_midway_loses_and_doubles_nothing(node, redis, caplog):
    sender, member = node(), node()
    member.ask(Ask.JOIN, b"room")
    sender.say(b"room", b"before")
    member.hear(b"before")
    redis.kill()
    member.ask(Ask.JOIN, b"meanwhile")
    wait_until(lambda: "lost Redis" in caplog.text)
    for number in numbers(0, 100):
        sender.say(b"room", number)
    assert sender.ask(Ask.WHO)  # the loop is not held up
    wait_until(lambda: "cannot publish" in caplog.text)
    redis.start()
    sender.say(b"meanwhile", b"after")
    member.hear(*numbers(0, 100), b"after")
    assert sender.totals()["lost"] == member.totals()["lost"] == 0
    assert Redis.PASSWORD not in caplog.text


def test_long_outage_is_logged_and_counted(node, redis, caplog, monkeypatch):
    monkeypatch.setattr(redis_publisher, "OUTAGE_SECONDS", 0.1)
    sender, member = node(), node()
    member.ask(Ask.JOIN, b"room")
    redis.kill()
    for number in numbers(0, 20):
        sender.say(b"room", number)
    wait_until(lambda: sender.totals()["lost"] == 20)
    redis.start()
    wait_until(lambda: redis.subscribers("room"))
    sender.say(b"room", b"after")
    member.hear(b"after")
    wait_until(lambda: "20 group messages were lost" in caplog.text)


def test_memory_is_bounded_while_redis_is_frozen(node, redis):
    sender, member = node(limits=fastreactor.Limits(max_backplane_queue=600_000)), node()
    member.ask(Ask.JOIN, b"burst")
    wait_until(lambda: redis.subscribers("burst"))
    redis.process.send_signal(signal.SIGSTOP)
    sender.ask(Ask.BURST, b"50")
    assert sender.totals()["lost"] == 40
    redis.process.send_signal(signal.SIGCONT)
    member.hear(*[bytes(60_000)] * 10)


def test_messages_that_a_cut_off_subscriber_missed_are_counted(node, redis):
    redis.client.execute_command("ACL", "SETUSER", "cut", "on", ">word", "~*", "&*", "+@all")
    sender, member = node(), node(url=redis.url.replace(f":{Redis.PASSWORD}", "cut:word"))
    member.ask(Ask.JOIN, b"room")
    sender.say(b"room", b"before")
    member.hear(b"before")
    redis.client.execute_command("ACL", "SETUSER", "cut", "off")
    redis.client.execute_command("CLIENT", "KILL", "USER", "cut")
    for number in numbers(0, 5):
        sender.say(b"room", number)
    wait_until(lambda: sender.server.backplane.progress == 6)
    redis.client.flushall()  # as when they expire
    redis.client.execute_command("ACL", "SETUSER", "cut", "on")
    sender.say(b"room", b"after")
    member.hear(b"after")
    assert member.totals()["lost"] == 5


def test_unreadable_or_unfitting_message_takes_no_other_with_it(node, redis):
    sender, member = node(), node()
    member.ask(Ask.JOIN, b"room")
    wait_until(lambda: redis.subscribers("room"))
    redis.client.publish('fastreactor:0:"room"', b"typed into redis-cli")
    sender.server.group("room").send(b"", id=1 << 20)
    sender.say(b"room", b"fine")
    member.hear(b"fine")
    assert member.totals()["lost"] == 2


def test_ids_and_fields_keep_their_types(node):
    packed = []

    def pack(body, **fields):
        packed.append(fields)
        return body

    framing = Framer(measure=lambda data, state: 1, unpack=Message, pack=pack)
    sender, member = node(), node(framing=framing)
    wait_until(lambda: member.server.stats().connections)
    fields = {"id": Ask.SAY, "token": b"\xff", "path": ("a", 1), "urgent": True}
    sender.server.broadcast(b"x", id=Ask.SAY)
    sender.close()
    wait_until(lambda: not sender.server.stats().connections)
    sender.server.broadcast(b"y", **fields)
    member.expect(b"xy")
    assert repr(sorted(packed[1].items())) == repr(sorted(fields.items()))


def test_workers_on_redis_deliver_goodbyes_to_each_other_and_to_other_nodes(node, redis):
    outsider = node()
    outsider.ask(Ask.JOIN, b"room")
    with Cluster("--port=0", "--backplane", redis.url, stop_delay=0.3) as cluster:
        members = cluster.one_on_each(b"room")
        cluster.process.terminate()
        for member in *members, outsider:
            assert {member.read_frame(), member.read_frame()} == {(Ask.BYE, b"0"), (Ask.BYE, b"1")}
        assert cluster.wait() == 0


def test_farewells_from_on_close_reach_the_nodes_that_go_on(node):
    leaver, member = node(), node()
    assert leaver.ask(Ask.WHO)
    member.ask(Ask.JOIN, b"departures")
    leaver.server.stop()
    member.hear(b"shutdown")


def test_wrong_password_keeps_the_server_from_starting_and_is_not_shown(node, redis):
    with pytest.raises(ConnectionError, match=r"cannot use Redis at 127\.0\.0\.1") as failure:
        node(url=redis.url.replace(Redis.PASSWORD, "mistyped"))
    assert "mistyped" not in str(failure.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:hidden@127.0.0.1:port",
        "redis://user:hidden/word@127.0.0.1",
        "redis://:1?hidden@127.0.0.1",
        "redis://:hidden@127.0.0.1?hidden=1",
        "http://:hidden@127.0.0.1",
        "hidden",
    ],
)
def test_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="must be like redis://") as failure:
        RedisBackplane(url)
    assert "hidden" not in "".join(traceback.format_exception(failure.value))
