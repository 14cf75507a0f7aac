# After Koloskova and others (2020): sending to every neighbour.
# The settings are those of ../gossip/all2all.yaml. docs/papers.md has the results.
rounds: 100
data:
  train: ../gossip/spambase.data
  test_fraction: 0.1
  standardize: true
  partition: {kind: iid, clients: 100}
model:
  name: logistic
client:
  batch_size: 32
  optimizer: {kind: sgd, lr: 0.1, weight_decay: 0.01}
gossip:
  topology: {kind: regular, degree: 20}
  protocol: all_to_all
  on_receive: merge_update
  mixing: uniform
  timing: async
  round_ticks: 100
evaluation: {every: 10}
sweep:
  seeds: 5
