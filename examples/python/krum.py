"""Krum (Blanchard et al., 2017): the server takes the update that lies closest to the others."""

import fedflock
from torch import Tensor


class Krum(fedflock.Method):
    def __init__(self, attackers: int) -> None:
        self.attackers = attackers

    def aggregate(self, updates: Tensor) -> Tensor:
        products = updates @ updates.T
        squares = products.diagonal()
        distances = squares[:, None] + squares - 2 * products
        # The nearest of all is the update itself.
        nearest = distances.topk(updates.shape[0] - self.attackers - 1, largest=False).values
        return updates[nearest.sum(1).argmin()]


if __name__ == "__main__":
    experiment = {
        "rounds": 50,
        "data": {"name": "fashion-mnist", "partition": {"kind": "iid", "clients": 100}},
        "model": {"name": "lenet"},
        "federated": {"clients_per_round": 20},
        "attack": {"kind": "flip_sign", "fraction": 0.2, "factor": 5},
    }
    print(fedflock.run(experiment, method=Krum(attackers=7)).metrics.dropna())
