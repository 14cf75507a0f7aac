"""Token accounts: when a node with a balance sends."""

import math

from oracle.models import split


def proactive_chance(tokens, balance):
    name, options = split(tokens)
    if name == "reactive":
        return 0
    capacity = options.get("capacity", 1)
    if name == "randomised":
        floor = options["spread"] - 1
        return min(max((balance - floor) / (capacity - floor), 0), 1)
    return balance >= capacity


def reactions(tokens, balance, utility, events):
    name, options = split(tokens)
    if name == "reactive":
        return math.floor(utility * options.get("k", 1))
    if name == "simple":
        return int(balance > 0)
    spread = options["spread"]
    if name == "generalised":
        return (spread - 1 + balance) // (spread if utility > 0 else 2 * spread)
    rounds_up = events.uniform() < balance % spread / spread
    return balance // spread + rounds_up if utility > 0 else 0
