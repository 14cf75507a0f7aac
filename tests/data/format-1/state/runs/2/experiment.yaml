seed: 1
rounds: 8
precision: fp32
data:
  train: "/tmp/tmpqswyomxv/slow/train.npz"
  test: "/tmp/tmpqswyomxv/slow/test.npz"
  test_fraction: 0
  standardize: false
  partition: {kind: iid, clients: 6}
  holds: examples
model:
  name: {kind: logistic, classes: 2}
  loss: cross_entropy
client:
  epochs: 20000
  batch_size: 20
  shuffle: true
  optimizer: {kind: sgd, lr: 1.0e-05, momentum: 0, nesterov: false, weight_decay: 0}
  lr_schedule: {kind: constant, warmup_rounds: 0}
federated:
  algorithm: fedavg
  clients_per_round: all
  weighting: examples
  aggregator: mean
  server_optimizer: {kind: sgd, lr: 1, momentum: 0, nesterov: false, weight_decay: 0}
  server_lr_schedule: {kind: constant, warmup_rounds: 0}
evaluation:
  every: 2
  node_fraction: 1
checkpoint:
  {}
