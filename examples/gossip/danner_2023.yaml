# Danner, Hegedűs and Jelasity (2023): logistic regression on 100 nodes that are seldom online. Two
# models are merged only if their ages are close; otherwise the older one wins.
# Put spambase.data here, from https://archive.ics.uci.edu/dataset/94/spambase.
rounds: 1000
data:
  train: spambase.data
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
evaluation: {every: 1, node_fraction: 0.1}
