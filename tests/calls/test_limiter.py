"""`Limiter` against simulated servers, in simulated time."""

import heapq
import itertools
import math
import random
from collections import deque
from dataclasses import dataclass

import pytest

from digline.calls.limiter import Limiter, SlotOutcome


@dataclass
class Server:
    queues_above: float = math.inf
    refuses_above: float = math.inf
    refuses_at_random: float = 0


class Simulation:
    """Makes calls that take these seconds when they do not queue."""

    def __init__(self, server, seconds, limit, headroom=1000, timeout=math.inf):
        self.timeout = timeout
        self.server, self.limit, self.headroom = server, limit, headroom
        self.due, self.queued, self.events = deque(seconds), deque(), []
        self.now = self.serving = self.worst_rise = self.peak = 0
        self.order, self.dice = itertools.count(), random.Random(1)
        self.start_calls()
        while self.events:
            self.now, _, act, arguments = heapq.heappop(self.events)
            act(*arguments)
            self.start_calls()

    def after(self, seconds, act, *arguments):
        heapq.heappush(self.events, (self.now + seconds, next(self.order), act, arguments))

    def start_calls(self):
        while self.due and (wait := self.limit.find_wait(self.now)) < 1e-9:
            seconds, number = self.due.popleft(), self.limit.acquire(self.now).number
            self.peak = max(self.peak, self.limit.in_flight)
            is_full = self.serving + len(self.queued) >= self.server.refuses_above
            if is_full or self.dice.random() < self.server.refuses_at_random:
                self.after(
                    0.002, self.limit.release, SlotOutcome(number, number, overload="refusals"), self.now
                )
                self.after(0.5, self.due.appendleft, seconds)
            else:
                self.queued.append((number, seconds, self.now))
                self.serve()
        if self.due and wait < math.inf:
            self.after(wait, lambda: None)

    def serve(self):
        if self.queued and self.serving < self.server.queues_above:
            self.serving += 1
            self.after(self.queued[0][1], self.finish, *self.queued.popleft())

    def finish(self, number, seconds, began):
        self.serving -= 1
        self.worst_rise = max(self.worst_rise, (self.now - began) / seconds)
        headroom = min(self.headroom, max(1, self.timeout / 2 / (self.now - began)))
        self.limit.release(SlotOutcome(number, number, self.now - began, headroom), self.now)
        self.serve()


def draw(count, sigma, seed=0):
    dice = random.Random(seed)
    return [dice.lognormvariate(0, sigma) for _ in range(count)]


@pytest.mark.parametrize("sigma", [0, 0.6])
def test_it_grows_to_the_most_while_latency_holds(sigma):
    ran = Simulation(Server(), draw(1000, sigma), Limiter(16))
    assert (ran.peak, ran.limit.cause) == (256, None)
    assert ran.now < 1000 / 16 / 3.5


@pytest.mark.parametrize("sigma", [0, 0.6])
@pytest.mark.parametrize("room", [1, 4, 8, 24, 70])
@pytest.mark.parametrize("kind", ["queues_above", "refuses_above"])
def test_it_keeps_a_limited_server_busy(kind, room, sigma):
    for seed in range(3):
        seconds = draw(room * 80, sigma, seed)
        ran = Simulation(Server(**{kind: room}), seconds, Limiter(16))
        assert ran.now < sum(seconds) / room * 1.25


@pytest.mark.parametrize("room", [1, 4, 8, 24, 70])
def test_it_settles_where_the_server_is_full_and_says_why(room):
    refused = Simulation(Server(refuses_above=room), [1] * 2000, Limiter(16)).limit
    assert (refused.settled, refused.cause) == (room, "refusals")
    queued = Simulation(Server(queues_above=room), [1] * 2000, Limiter(16)).limit
    assert room * 0.75 <= queued.settled <= room * 2
    assert queued.cause == "latency"


def test_even_latencies_take_it_to_the_most_in_one_step():
    assert Simulation(Server(), [1] * 200, Limiter(16)).now == 2


def test_it_takes_no_such_step_after_a_refusal():
    assert Simulation(Server(refuses_above=8), [1] * 200, Limiter(16)).peak == 16


@pytest.mark.parametrize("room", [1, 2, 4, 16])
@pytest.mark.parametrize("spare", [1.01, 1.5, 3, 10])
def test_a_queue_that_is_within_the_timeout_at_16_stays_within_it(room, spare):
    timeout = 16 / room * spare
    ran = Simulation(Server(queues_above=room), [1] * 600, Limiter(16), timeout=timeout)
    assert ran.worst_rise < timeout


def test_a_server_that_hangs_is_not_called_one_at_a_time():
    limiter = Limiter(16)
    for slot in [limiter.acquire(0) for _ in range(16)]:
        limiter.release(SlotOutcome(slot.number, slot.number, overload="timeouts"), 60)
    assert limiter.limit == 16


def test_a_fixed_limit_neither_grows_nor_heeds_latency():
    ran = Simulation(Server(queues_above=2), [1] * 500, Limiter(12, is_fixed=True))
    assert (ran.peak, ran.limit.limit) == (12, 12)


def test_a_fixed_limit_falls_to_what_the_server_takes_and_returns_to_its_ceiling():
    limiter = Limiter(12, is_fixed=True)
    assert Simulation(Server(refuses_above=3), [1] * 100, limiter).limit.settled == 3
    assert (Simulation(Server(), [1] * 1000, limiter).peak, limiter.limit) == (12, 12)


def test_a_call_that_hangs_does_not_hold_a_fixed_limit_for_ever():
    limiter = Limiter(1, is_fixed=True)
    limiter.acquire(100)
    assert (limiter.find_wait(110), limiter.find_wait(200)) == (math.inf, 0)


def test_the_odd_refusal_does_not_hold_it_down():
    assert Simulation(Server(refuses_at_random=0.05), draw(2000, 0.3), Limiter(16)).limit.settled > 200


def test_cases_that_are_slower_by_nature_do_not_hold_it_down():
    assert Simulation(Server(), [1] * 500 + [4] * 3000, Limiter(16)).limit.settled == 256


def test_one_slow_call_does_not_hold_up_the_growth():
    assert Simulation(Server(), [100] + [1] * 500, Limiter(16)).peak > 200


@pytest.mark.parametrize("headroom", [1.5, 3])
@pytest.mark.parametrize("room", [6, 24, 70])
def test_paced_calls_stay_within_their_headroom_and_unpaced_ones_would_not(room, headroom):
    server, seconds = Server(queues_above=room), [1] * 3000
    paced = Simulation(server, seconds, Limiter(4, is_paced=True), headroom)
    assert paced.worst_rise <= headroom
    assert paced.peak >= room
    assert Simulation(server, seconds, Limiter(16)).worst_rise >= 3


def test_a_refusal_that_cost_an_answer_ends_the_growth_for_good():
    limiter, refused = Limiter(16), []
    for second in range(100):
        slots = []
        while not limiter.find_wait(second):
            slots.append(limiter.acquire(second))
        for slot in slots[40:]:
            limiter.release(
                SlotOutcome(slot.number, slot.number, overload="refusals", is_costly=True), second
            )
            refused.append(second)
        for slot in slots[:40]:
            limiter.release(SlotOutcome(slot.number, seconds=1), second + 1)
    assert (set(refused), limiter.limit) == ({1}, 16)
