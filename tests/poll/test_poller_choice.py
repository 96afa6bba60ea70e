import sys

import pytest

from fastreactor._poll import available_pollers, check_poller, open_poller


def test_default_is_the_platforms_own_poller():
    assert check_poller(None) == {"linux": "epoll", "darwin": "kqueue", "win32": "poll"}[sys.platform]


@pytest.mark.parametrize("name", ["select", "", 3, ["poll"]])
def test_unknown_poller_is_refused_with_the_choices(name):
    with pytest.raises(ValueError, match=r"unknown poller .* use .*'poll'"):
        open_poller(name)


@pytest.mark.parametrize("name", sorted({"epoll", "kqueue"} - set(available_pollers())))
def test_another_platforms_poller_is_refused_with_its_home(name):
    with pytest.raises(ValueError, match=f"'{name}' needs (Linux|macOS)"):
        open_poller(name)
