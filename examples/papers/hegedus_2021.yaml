# Hegedűs, Danner and Jelasity (2021): partitioned models, with and without token accounts.
# The first setting is that of ../gossip/hegedus_2021.yaml. docs/papers.md has the results.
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
  on_receive: update
  node: {kind: partitioned, parts: 4}
  tokens: {kind: randomised, capacity: 20, spread: 10}
  timing: sync
  round_ticks: 100
  delay: {kind: uniform, min: 0, max: 10}
evaluation: {every: 100}
sweep:
  grid:
    gossip.tokens: [{kind: randomised, capacity: 20, spread: 10}, proactive]
  seeds: 5
