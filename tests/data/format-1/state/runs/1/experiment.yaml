seed: 1
rounds: 8
precision: fp32
data:
  train: "/tmp/tmpqswyomxv/federated/train.npz"
  test: "/tmp/tmpqswyomxv/federated/test.npz"
  test_fraction: 0
  standardize: false
  partition: {kind: iid, clients: 6}
  holds: examples
model:
  layers:
    - {kind: batch_norm2d, eps: 1.0e-05, momentum: 0.1, affine: true, track_running_stats: true}
    - flatten
    - {kind: linear, out_features: 2, bias: true}
  loss: cross_entropy
client:
  epochs: 1
  batch_size: 4
  shuffle: true
  optimizer: {kind: sgd, lr: 0.1, momentum: 0, nesterov: false, weight_decay: 0}
  lr_schedule: {kind: constant, warmup_rounds: 0}
federated:
  algorithm: fedavg
  clients_per_round: 4
  weighting: examples
  aggregator: mean
  server_optimizer: {kind: adam, lr: 0.05, beta1: 0.9, beta2: 0.999, eps: 0.01, weight_decay: 0, initial_accumulator: 0, form: torch}
  server_lr_schedule: {kind: constant, warmup_rounds: 0}
evaluation:
  every: 2
  node_fraction: 1
checkpoint:
  {}
