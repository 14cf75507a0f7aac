# Onoszko and others (2021): five nodes learn CIFAR-10, half of it upside down, and look for the
# neighbours whose data is like their own. A node compares the models of all four of the others.
# Fetch https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz, and write the data here with
#   python examples/gossip/rotated_cifar10.py cifar-10-binary.tar.gz
rounds: 500
data:
  train: cifar10_train.npz
  test: cifar10_test.npz
  divide_by: 255
  local_test: own
model:
  layers:
    - {kind: conv2d, out_channels: 32, kernel_size: 3}
    - relu
    - {kind: max_pool2d, kernel_size: 2}
    - {kind: conv2d, out_channels: 64, kernel_size: 3}
    - relu
    - {kind: max_pool2d, kernel_size: 2}
    - {kind: conv2d, out_channels: 64, kernel_size: 3}
    - relu
    - {kind: max_pool2d, kernel_size: 2}
    - flatten
    - {kind: linear, out_features: 64}
    - relu
    - {kind: linear, out_features: 10}
client:
  epochs: 3
  batch_size: 8
  optimizer: {kind: sgd, lr: 0.01, weight_decay: 0.001}
gossip:
  topology: complete
  protocol: push
  on_receive: merge_update
  node: {kind: pens, sampled: 4, top: 2, search_rounds: 100}
  start: shared
  timing: async
  round_ticks: 100
evaluation: {every: 1, node_fraction: 0.1}
