"""The program's random streams, so that the oracle makes the same draws."""

import math
from enum import IntEnum

import numpy as np

WORD = 2**64
INCREMENT = 0x9E3779B97F4A7C15


class Purpose(IntEnum):
    TEST_SPLIT = 1
    INITIAL_WEIGHTS = 3
    COHORT = 4
    SHUFFLE = 5
    DROPOUT = 6
    TIMEOUT = 8
    FIRING_ORDER = 9
    NODE_EVENTS = 10
    ONLINE = 11
    CHURN = 12
    SAMPLE = 13
    SCORED_NODES = 14
    NODE_WEIGHTS = 16
    ATTACKERS = 19
    UPDATE_NOISE = 20
    COUNT_NOISE = 21
    ROUNDING = 22
    DEVICE_SPEED = 23
    DEVICE_EVENTS = 24


def scramble(x):
    x %= WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


class Stream:
    """RandomStream of common/random.h."""

    def __init__(self, seed, purpose, *coordinates):
        self.counter = scramble(scramble(seed + INCREMENT) + purpose)
        for coordinate in coordinates:
            self.counter = scramble(self.counter + INCREMENT + coordinate)

    def bits(self):
        self.counter += INCREMENT
        return scramble(self.counter)

    def below(self, bound):
        return self.bits() * bound // WORD

    def uniform(self):
        return ((self.bits() >> 12) + 0.5) / 2**52

    def normal(self):
        radius = math.sqrt(-2 * math.log(self.uniform()))
        return radius * math.cos(2 * math.pi * self.uniform())

    def distinct(self, count, bound):
        chosen = set()
        for last in range(bound - count, bound):
            drawn = self.below(last + 1)
            chosen.add(last if drawn in chosen else drawn)
        return sorted(chosen)

    def shuffle(self, values):
        for last in range(len(values) - 1, 0, -1):
            other = self.below(last + 1)
            values[last], values[other] = values[other], values[last]


def nearest(x):
    """Rounds a half up, where `round` would make it even."""
    return math.floor(x + 0.5)


def held_out(seed, rows, wanted):
    """A mask of the rows that `data.test_fraction` takes for the test set."""
    stream, held = Stream(seed, Purpose.TEST_SPLIT), np.zeros(rows, bool)
    for row in range(rows):
        held[row] = stream.below(rows - row) < wanted - held.sum()
    return held
