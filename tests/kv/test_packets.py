from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kv.wire import packet

from tidemill.api.kv.packets import Decoder, Malformed, Request, leb128, split_leb128
from tidemill.api.kv.scans import first_key_from

small = st.binary(max_size=40)
requests = st.builds(
    Request,
    st.integers(0, 255),
    st.integers(0, 2**32 - 1),
    st.integers(0, 2**64 - 1),
    st.integers(0, 255),
    small,
    small,
    small,
    small,
)


def encode(r):
    return packet(
        r.opcode, r.key, r.value, r.extras, frames=r.frames, opaque=r.opaque, cas=r.cas, datatype=r.datatype
    )


@given(st.lists(requests, max_size=6), st.lists(st.integers(0, 600)))
def test_requests_survive_any_cutting_of_the_stream(sent, cuts):
    stream, decoder, received = b"".join(map(encode, sent)), Decoder(), []
    for start, end in pairwise([0, *sorted(cuts), len(stream) + 600]):
        decoder.feed(stream[start:end])
        if decoder.ready:
            received += decoder.take()
    assert (received, decoder.buffered) == (sent, 0)


@given(st.lists(requests, min_size=1, max_size=4), st.lists(st.tuples(st.integers(0), st.integers(0, 255))))
def test_a_damaged_stream_is_refused_or_accounted_for(sent, damage):
    stream = bytearray(b"".join(map(encode, sent)))
    for position, byte in damage:
        stream[position % len(stream)] = byte
    decoder, received = Decoder(), []
    decoder.feed(bytes(stream))
    with suppress(Malformed):
        while decoder.ready:
            received += decoder.take()
    taken = sum(24 + len(r.frames + r.extras + r.key + r.value) for r in received)
    assert taken + decoder.buffered == len(stream)


def test_an_oversized_packet_is_refused_by_its_header_after_the_good_ones():
    decoder = Decoder()
    decoder.feed(packet(1, b"good") + packet(1, value=bytes(101))[:24])
    assert [request.key for request in decoder.take(100)] == [b"good"]
    with pytest.raises(Malformed):
        decoder.take(100)


@given(st.integers(0, 2**32 - 1), small)
def test_leb128_round_trips(number, rest):
    assert split_leb128(leb128(number) + rest) == (number, rest)


EDGES = "\x01a\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"


@given(
    st.text(EDGES, max_size=2), st.lists(st.sampled_from(b"\0a\x80\xa0\xbf\xc2\xe0\xed\xf4\xff"), max_size=3)
)
def test_a_scan_bound_in_bytes_divides_keys_as_its_text_does(head, tail):
    bound = head.encode() + bytes(tail)
    first = first_key_from(bound)
    for key in [head, *EDGES, *(head + a + b for a in EDGES for b in ("", *EDGES))]:
        assert (key.encode() >= bound) == (first is not None and key >= first)
