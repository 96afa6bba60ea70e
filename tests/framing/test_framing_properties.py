"""Random descriptions, values and splits, checked against the plain reading."""

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from plain_reading import PlainDelimited, read_stream
from random_framings import (
    awkward_text,
    check_against_plain_reading,
    damaged,
    random_description,
    random_stream,
)

from fastreactor.framing import FramingError

picks = st.randoms(use_true_random=True).map(lambda source: source.randint)
seeded = settings(
    derandomize=True, max_examples=1000, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def possible_framing(pick):
    description = random_description(pick)
    try:
        return description, description.build()
    except FramingError:
        assume(False)


@seeded
@given(picks)
def test_decoding_returns_what_was_encoded_at_any_split(pick):
    description, framing = possible_framing(pick)
    messages, stream = random_stream(pick, description, framing)
    assume(messages)
    assert check_against_plain_reading(pick, description, framing, stream) == (messages, "clean")


@seeded
@given(picks)
def test_damaged_streams_give_the_same_frames_and_verdict_as_the_plain_reading(pick):
    description, framing = possible_framing(pick)
    _, stream = random_stream(pick, description, framing)
    check_against_plain_reading(pick, description, framing, damaged(pick, stream))


@seeded
@given(picks)
def test_a_delimited_body_is_refused_exactly_when_it_would_not_come_back(pick):
    description = PlainDelimited(awkward_text(pick, 1, 4), b"", 100)
    body = awkward_text(pick, 0, 6)
    survives = read_stream(description, body + description.delimiter) == ([(body, {})], "clean")
    try:
        description.build().encode(body)
    except FramingError:
        assert not survives
    else:
        assert survives
