"""Fuzzing of the backplane's parsers: python tests/fuzz/fuzz_backplane.py -max_total_time=60"""

import sys

import atheris

with atheris.instrument_imports(include=["fastreactor.cluster.batches", "fastreactor.cluster.redis_link"]):
    from fastreactor.cluster.batches import flatten, pack, unpack
    from fastreactor.cluster.redis_link import LABEL, open_parcel

KINDS = ["bytes", "bytearray", "tuple", "list", "dict", "enum"]
WORDS = [*KINDS, "", "00ff", "signal", "Signals", "re", "RegexFlag", "enum", "Enum", "builtins", "print"]


def shaped(source, depth=0):
    """JSON's own parser gives the fuzzer no coverage to follow, so most inputs are made valid JSON."""
    match source.ConsumeIntInRange(0, 7 if depth < 4 else 3):
        case 0:
            return source.PickValueInList([None, True, 0, 2, -1, 1.5, float("inf"), 1 << 70])
        case 1 | 2:
            return source.PickValueInList(WORDS)
        case 3:
            return source.ConsumeUnicode(3)
        case 4:
            return {source.ConsumeUnicode(1): shaped(source, depth + 1)}
        case kind:
            items = [shaped(source, depth + 1) for _ in range(source.ConsumeIntInRange(0, 4))]
            return items if kind == 5 else [source.PickValueInList(KINDS), *items]


def check_batch(batch):
    try:
        messages = unpack(batch)
    except ValueError as error:
        assert type(error) is ValueError and str(error).isprintable()
        return
    assert batch.endswith(b"".join(body for *_, body in messages))
    flat = [
        (flatten(name), flatten(id), {key: flatten(value) for key, value in fields.items()}, body)
        for name, id, fields, body in messages
    ]
    assert repr(unpack(pack(flat))) == repr(messages)


def check(data):
    check_batch(data)
    try:
        parcel = open_parcel(data, b"channel")
    except ValueError:
        pass
    else:
        assert data.endswith(
            LABEL.pack(parcel.sender, parcel.serial, parcel.first, parcel.size) + parcel.batch
        )
    source = atheris.FuzzedDataProvider(data)
    check_batch(pack([(shaped(source), shaped(source), shaped(source), source.ConsumeBytes(2))]))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
