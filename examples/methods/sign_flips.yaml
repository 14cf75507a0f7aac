# A fifth of the clients send five times the opposite of their update. The mean fails, and the median
# does about as well as with no attack.
#   fedflock sweep examples/methods/sign_flips.yaml
rounds: 100
data:
  name: fashion-mnist
  partition: {kind: iid, clients: 100}
model: {name: mlp}
client:
  batch_size: 20
  optimizer: {kind: sgd, lr: 0.05}
federated:
  clients_per_round: 25
attack: {kind: flip_sign, fraction: 0.2, factor: 5}
sweep:
  grid:
    attack.fraction: [0, 0.2]
    federated.aggregator: [mean, median]
