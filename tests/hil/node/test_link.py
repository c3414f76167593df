import pickle
from contextlib import closing
from types import SimpleNamespace

import msgpack
import pytest
import zmq

from hil.errors import BadInput, Refused
from hil.home import Home
from hil.node.keys import Keys
from hil.node.link import LinkDown, NodeEnd, RigEnd
from hil.node.messages import Offer, Receipt, parse_address
from tests.support.emulated import wait_for
from tests.support.learning_link import free_address, serving

OFFER = Offer(rig="{}", run="run", first=7, rows=b"rows")


@pytest.fixture
def keyed(tmp_path):
    trainer, rig = Keys(Home(tmp_path / "trainer")), Keys(Home(tmp_path / "rig"))
    trainer.invite("bench", tmp_path / "bench.key")
    rig.accept(tmp_path / "bench.key")
    link = SimpleNamespace(trainer=trainer, rig=rig, address=free_address(), reports=[], heard=[])

    def answer(name, offer):
        link.heard.append((name, offer))
        return Receipt(received=offer.first + 1)

    with serving(NodeEnd(link.address, trainer, link.reports.append), answer):
        yield link


def exchange(address, keys):
    with closing(RigEnd(address, keys)) as end:
        return end.exchange(OFFER, 60)


def test_an_invited_rig_is_heard_by_name_and_secrets_are_private(keyed, tmp_path):
    assert exchange(keyed.address, keyed.rig).received == 8
    assert exchange(keyed.address, keyed.trainer).received == 8
    assert keyed.heard == [("bench", OFFER), ("(local)", OFFER)]
    secrets = [tmp_path / "bench.key", *tmp_path.glob("*/keys/*")]
    assert [path.stat().st_mode & 0o077 for path in secrets] == [0, 0, 0]


def test_z4_an_unlisted_key_is_refused_on_both_sides_with_the_reason(keyed):
    keyed.trainer.revoke("bench")
    with pytest.raises(LinkDown, match="not on the trainer's list"):
        exchange(keyed.address, keyed.rig)
    assert "not on the list" in keyed.reports[0]
    assert not keyed.heard


def test_z4_a_plain_client_is_refused_with_the_reason(keyed, tmp_path):
    with pytest.raises(LinkDown, match="hil keys invite"):
        exchange(keyed.address, Keys(Home(tmp_path / "plain")))
    assert not keyed.heard
    assert exchange(keyed.address, keyed.rig).received == 8


def test_a_rig_does_not_talk_to_another_trainer(keyed, tmp_path):
    other = Keys(Home(tmp_path / "other"))
    other.invite("bench", tmp_path / "other.key")
    keyed.rig.accept(tmp_path / "other.key")
    with pytest.raises(LinkDown, match="hil keys invite"):
        exchange(keyed.address, keyed.rig)
    assert wait_for(lambda: keyed.reports)[0].endswith("for another trainer.")


def test_revoking_reaches_a_rig_that_is_connected(keyed):
    with closing(RigEnd(keyed.address, keyed.rig)) as end:
        assert not end.exchange(OFFER, 60).refusal
        keyed.trainer.revoke("bench")
        assert "revoked" in end.exchange(OFFER, 60).refusal
    assert len(keyed.heard) == 1


def test_beyond_loopback_neither_end_opens_a_socket_without_keys(monkeypatch):
    monkeypatch.delattr(zmq, "Context")
    for make in (lambda *where: RigEnd(*where), lambda *where: NodeEnd(*where, print)):
        with pytest.raises(Refused, match="needs keys"):
            make(parse_address("127.0.0.1")._replace(local=False), Keys(Home()))


def test_z9_o1_bad_messages_are_refused_and_the_node_goes_on():
    address, fields = free_address(), OFFER.model_dump()
    bad = {
        pickle.dumps(fields): "not a hil message",
        OFFER.pack()[:-3]: "not a hil message",
        msgpack.packb(fields | {"first": -1}): "not a hil message",
        msgpack.packb(fields | {"format": 2}): "link format 2",
    }
    end = NodeEnd(address, Keys(Home()), print)
    with (
        serving(end, lambda *_: Receipt(received=1)),
        zmq.Context() as context,
        context.socket(zmq.DEALER) as client,
    ):
        client.connect(address.endpoint)
        for message, cause in bad.items():
            client.send(message)
            assert cause in Receipt.unpack(client.recv()).refusal
        assert exchange(address, Keys(Home())).received == 1


@pytest.mark.parametrize("command", ["arm", "reset", "limits"])
def test_z4_a_receipt_has_no_room_for_a_command(command):
    with pytest.raises(Exception, match="not a hil message"):
        Receipt.unpack(msgpack.packb(Receipt().model_dump() | {command: True}))


@pytest.mark.parametrize(
    ("text", "endpoint", "local"),
    [
        ("6000", "tcp://127.0.0.1:6000", True),
        (":6000", "tcp://127.0.0.1:6000", True),
        (" tcp://localhost:6000/", "tcp://127.0.0.1:6000", True),
        ("[::1]:6000", "tcp://[::1]:6000", True),
        ("*:6000", "tcp://0.0.0.0:6000", False),
        ("127.0.0.1.example", "tcp://127.0.0.1.example:5570", False),
    ],
)
def test_addresses_as_people_type_them(text, endpoint, local):
    assert parse_address(text) == (endpoint, local)


@pytest.mark.parametrize("text", ["", "host:port", "http://host:1", "host:70000", "127.0.0.1:1;host:2"])
def test_a_bad_address_says_how_to_write_one(text):
    with pytest.raises(BadInput, match="HOST:PORT"):
        parse_address(text)
