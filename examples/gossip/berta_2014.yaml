# Berta, Hegedűs and Ormándi (2014): k-means over 4,601 nodes that hold one e-mail each. No row is
# held out: `test_nmi` scores the clusters of the training rows against their labels.
# Put spambase.data here, from https://archive.ics.uci.edu/dataset/94/spambase.
rounds: 500
data:
  train: spambase.data
  test: spambase.data
  standardize: true
  partition: per_example
model:
  name: {kind: kmeans, k: 2, alpha: 0.1, matching: hungarian}
gossip:
  topology: complete
  protocol: push
  on_receive: merge_update
  timing: sync
  round_ticks: 1000
  drop: 0.1
evaluation: {every: 1, node_fraction: 0.01}
