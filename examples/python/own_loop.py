"""FedAvg as a loop of one's own. The workers train the clients, and the server is this file."""

import fedflock
from torch import Tensor


def fedavg(simulation: fedflock.Simulation, rounds: int) -> dict[str, Tensor]:
    weights = simulation.start_weights()
    for _ in range(rounds):
        trained = simulation.train(simulation.sample(), weights)
        weights = {name: value - trained.update[name] for name, value in weights.items()}
    return weights


if __name__ == "__main__":
    experiment = {
        "data": {"name": "fashion-mnist", "partition": {"kind": "iid", "clients": 100}},
        "model": {"name": "mlp"},
    }
    with fedflock.Simulation(experiment) as simulation:
        print(simulation.evaluate(fedavg(simulation, rounds=50)))
