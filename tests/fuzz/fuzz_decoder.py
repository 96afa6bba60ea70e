"""Coverage-guided fuzzing of the codecs against the plain reading. `fuzz_decoder.sh` builds and runs it.

The input chooses a description, then a stream: encoded frames with some damage, or its own last bytes.
"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "framing"))

from random_framings import check_against_plain_reading, damaged, random_description, random_stream

from fastreactor.framing import FramingError


def check(seed):
    source = atheris.FuzzedDataProvider(seed)
    pick = source.ConsumeIntInRange
    description = random_description(pick)
    try:
        framing = description.build()
    except FramingError:
        return
    messages, stream = random_stream(pick, description, framing)
    assert check_against_plain_reading(pick, description, framing, stream) == (messages, "clean")
    check_against_plain_reading(pick, description, framing, damaged(pick, stream))
    check_against_plain_reading(pick, description, framing, stream[: pick(0, 40)] + source.ConsumeBytes(300))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
