# demo.yaml's task for two learning rates and two server optimisers, with three seeds of each.
# `make demo` puts the images here. Then: fedflock sweep examples/sweep.yaml --out runs/sweep
rounds: 20
data:
  train: mnist_5k.csv.gz
  shape: [1, 28, 28]
  divide_by: 255
  test_fraction: 0.2
  partition: {kind: dirichlet, clients: 100, alpha: 1.0}
model:
  name: lenet
client:
  epochs: 2
  batch_size: 10
federated:
  clients_per_round: 20
sweep:
  grid:
    client.optimizer.lr: [0.03, 0.1]
    federated.server_optimizer: [sgd, {kind: adam, lr: 0.01}]
  seeds: 3
