"""A gossip merge by age, in which a much older model is taken as it is (Danner et al., 2023)."""

import fedflock
import torch
from torch import Tensor


class LimitedMerge(fedflock.Method):
    def __init__(self, max_age_gap: int) -> None:
        self.max_age_gap = max_age_gap

    def merge(self, own: Tensor, received: Tensor, own_age: Tensor, received_age: Tensor) -> Tensor:
        total, gap = own_age + received_age, received_age - own_age
        share = torch.where(total > 0, received_age / total, 0.5)
        share = torch.where(gap.abs() > self.max_age_gap, (gap > 0).float(), share)
        return torch.lerp(own, received, share)


if __name__ == "__main__":
    experiment = {
        "rounds": 30,
        "data": {"name": "fashion-mnist", "partition": {"kind": "iid", "clients": 100}},
        "model": {"name": "lenet"},
        "gossip": {"topology": {"kind": "regular", "degree": 10}, "start": "shared"},
        "evaluation": {"node_fraction": 0.1},
    }
    result = fedflock.run(experiment, method=LimitedMerge(max_age_gap=1000))
    print(result.metrics[["round", "test_accuracy"]].dropna())
