"""What benchmarks/against_upstream.py does around its contenders."""

from dataclasses import dataclass

import pytest

import against_upstream


@dataclass
class Queue:
    """The chips begin a forward when the host has issued it, and they have finished the last."""

    host: float
    chips: float
    now: float = 0
    busy_until: float = 0

    def forward(self):
        self.now += self.host
        self.busy_until = max(self.busy_until, self.now) + self.chips

    def wait(self):
        self.now = max(self.now, self.busy_until)


@pytest.mark.parametrize(("host", "chips"), [(1, 4), (4, 1)])
def test_the_hosts_time_does_not_pass_for_that_of_the_chips(host, chips):
    queue = Queue(host, chips, busy_until=1000)
    timing = against_upstream.timing_of(queue.forward, queue.wait, lambda: queue.now)
    assert timing == pytest.approx((4, host), rel=0.03)
    assert timing.waits_for_host == (host > chips)


def test_a_name_that_picks_nothing_is_refused(capsys):
    with pytest.raises(SystemExit):
        against_upstream.main(["flux"])
    assert "FLUX, ours" in capsys.readouterr().err
