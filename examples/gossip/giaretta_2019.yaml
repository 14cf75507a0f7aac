# Giaretta and Girdzijauskas (2019): a linear SVM on a power-law graph of 4,141 nodes that hold one
# e-mail each. `--set gossip.node=pass_through` or `cache_neighbour` tries the paper's two remedies
# for the sway of well-connected nodes.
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
  topology: {kind: barabasi_albert, m: 10}
  protocol: push
  on_receive: merge_update
  timing: async
  round_ticks: 100
evaluation: {every: 1, node_fraction: 0.1}
