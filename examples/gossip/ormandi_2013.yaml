# Ormándi, Hegedűs and Jelasity (2013): a linear SVM learned by 4,141 nodes that hold one e-mail
# each, over a network that delays and loses messages.
# Put spambase.data here, from https://archive.ics.uci.edu/dataset/94/spambase.
rounds: 100
data:
  train: spambase.data
  test_fraction: 0.1
  standardize: true
  partition: per_example
model:
  name: {kind: pegasos, lambda: 0.01}
gossip:
  topology: complete
  protocol: push
  on_receive: merge_update
  timing: async
  round_ticks: 100
  delay: {kind: uniform, min: 0, max: 10}
  online: 0.2
  drop: 0.1
evaluation: {every: 1, node_fraction: 0.1}
