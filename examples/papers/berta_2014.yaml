# Berta, Hegedűs and Ormándi (2014): k-means by gossip, with and without matching centroids.
# The first setting is that of ../gossip/berta_2014.yaml. docs/papers.md has the results.
rounds: 500
data:
  train: ../gossip/spambase.data
  test: ../gossip/spambase.data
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
evaluation: {every: 50}
sweep:
  grid:
    model.name.matching: [hungarian, by_index]
  seeds: 5
