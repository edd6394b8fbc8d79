"""The trust between nodes."""

import time

from msgspec.structs import replace

from gateway.access.caller import Caller
from gateway.cluster.peer_auth import VALID_SECONDS, PeerAuth, Voucher

TARGET = "POST /v1/chat/completions?"


def voucher(request_id="first"):
    caller = Caller("team", "id", models=("a*",), tokens_per_minute=5)
    return Voucher(caller, request_id, TARGET, "digest")


def test_a_voucher_needs_the_key_and_is_for_one_node_and_one_target():
    sender, receiver, stranger = PeerAuth("key"), PeerAuth("key"), PeerAuth("another key")
    made = voucher()
    assert receiver.redeem(sender.vouch(made, sender.nonce), TARGET) is None
    assert receiver.redeem(stranger.vouch(made, receiver.nonce), TARGET) is None
    assert receiver.redeem(sender.vouch(made, receiver.nonce), "GET /v1/responses/x?") is None
    assert receiver.redeem("é.", TARGET) is None
    assert receiver.redeem(sender.vouch(made, receiver.nonce), TARGET) == made
    assert receiver.unseal(stranger.seal(b"entry")) is None


def test_a_voucher_is_good_once_even_if_its_senders_clock_is_ahead(monkeypatch):
    auth, now = PeerAuth("key"), int(time.time())
    header = auth.vouch(replace(voucher(), made=now + VALID_SECONDS), auth.nonce)
    accepted = []
    for later in (-1, 0, 0, VALID_SECONDS + 1, 2 * VALID_SECONDS, 2 * VALID_SECONDS + 1):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        accepted.append(bool(auth.redeem(header, TARGET)))
    assert accepted == [False, True, False, False, False, False]
