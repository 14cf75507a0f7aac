# Federated averaging of a small CNN on 5,000 MNIST images. `make demo` puts the images here.
seed: 1
rounds: 100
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
  optimizer: {kind: sgd, lr: 0.05, momentum: 0.5}
federated:
  clients_per_round: 20
evaluation: {every: 10}
