# Danner, Hegedűs and Jelasity (2023): limited merging beside the plain mean.
# The first setting is that of ../gossip/danner_2023.yaml. docs/papers.md has the results.
rounds: 1000
data:
  train: ../gossip/spambase.data
  test_fraction: 0.1
  standardize: true
  partition: {kind: iid, clients: 100}
model:
  name: logistic
client:
  batch_size: 32
  optimizer: {kind: sgd, lr: 1, weight_decay: 0.001}
gossip:
  topology: {kind: regular, degree: 20}
  protocol: push
  on_receive: merge_update
  merge: {kind: limited, max_age_gap: 1}
  timing: sync
  round_ticks: 100
  delay: {kind: uniform, min: 0, max: 10}
  online: 0.2
  drop: 0.1
evaluation: {every: 100}
sweep:
  grid:
    gossip.merge: [{kind: limited, max_age_gap: 1}, mean]
  seeds: 5
