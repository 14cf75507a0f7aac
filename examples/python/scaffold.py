"""SCAFFOLD (Karimireddy et al., 2020), for clients that take plain SGD steps."""

import fedflock
from torch import Tensor


class Scaffold(fedflock.Method):
    control = fedflock.ServerState()
    own_control = fedflock.ClientState()
    change = fedflock.Message(combine="sum")

    def correct(self, gradient: Tensor, control: Tensor, own_control: Tensor) -> Tensor:
        return gradient + control - own_control

    def send(
        self, update: Tensor, steps: Tensor, lr: Tensor, control: Tensor, own_control: Tensor
    ) -> dict[str, Tensor]:
        change = update / (steps * lr) - control
        return {"change": change, "own_control": own_control + change}

    def server_step(self, control: Tensor, change: Tensor, clients: Tensor) -> dict[str, Tensor]:
        return {"control": control + change / clients}


if __name__ == "__main__":
    experiment = {
        "rounds": 50,
        "data": {"name": "fashion-mnist", "partition": {"kind": "dirichlet", "clients": 100}},
        "model": {"name": "lenet"},
        "client": {"optimizer": {"lr": 0.02}},
    }
    print(fedflock.run(experiment, method=Scaffold()).metrics.dropna())
