"""The trust between nodes."""

import time

from msgspec.structs import replace

from gateway.access.caller import Caller
from gateway.cluster.peer_auth import VALID_SECONDS, Claims, PeerAuth

TARGET = "POST /v1/chat/completions?"


def claims(request_id="first"):
    caller = Caller("team", "id", models=("a*",), tokens_per_minute=5)
    return Claims(caller, request_id, TARGET, "digest")


def test_claims_need_the_key_and_are_for_one_node_and_one_target():
    sender, receiver, stranger = PeerAuth("key"), PeerAuth("key"), PeerAuth("another key")
    made = claims()
    assert receiver.verify(sender.sign(made, sender.nonce), TARGET) is None
    assert receiver.verify(stranger.sign(made, receiver.nonce), TARGET) is None
    assert receiver.verify(sender.sign(made, receiver.nonce), "GET /v1/responses/x?") is None
    assert receiver.verify("é.", TARGET) is None
    assert receiver.verify(sender.sign(made, receiver.nonce), TARGET) == made
    assert receiver.verify_entry(stranger.sign_entry(b"entry")) is None


def test_claims_are_good_once_even_if_their_senders_clock_is_ahead(monkeypatch):
    auth, now = PeerAuth("key"), int(time.time())
    header = auth.sign(replace(claims(), made=now + VALID_SECONDS), auth.nonce)
    accepted = []
    for later in (-1, 0, 0, VALID_SECONDS + 1, 2 * VALID_SECONDS, 2 * VALID_SECONDS + 1):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        accepted.append(bool(auth.verify(header, TARGET)))
    assert accepted == [False, True, False, False, False, False]
