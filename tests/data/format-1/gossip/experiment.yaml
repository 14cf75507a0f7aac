seed: 1
rounds: 4
precision: fp32
data:
  train: "/tmp/tmpqswyomxv/gossip/train.npz"
  test: "/tmp/tmpqswyomxv/gossip/test.npz"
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
evaluation:
  every: 2
  node_fraction: 1
gossip:
  topology: complete
  protocol: push_pull
  on_receive: merge_update
  node: cache_neighbour
  merge: age_weighted
  mixing: metropolis
  tokens: {kind: simple, capacity: 1}
  utility: {kind: constant, value: 1}
  timing: sync
  round_ticks: 10
  delay: {kind: uniform, min: 0, max: 15}
  drop: 0
  online: 1
  churn: {kind: exponential, mean_online: 40, mean_offline: 4}
  start: own
  save_nodes: true
checkpoint:
  {}
