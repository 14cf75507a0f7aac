# Ormándi, Hegedűs and Jelasity (2013): Pegasos by gossip, with and without merging.
# The first setting is that of ../gossip/ormandi_2013.yaml. docs/papers.md has the results.
rounds: 100
data:
  train: ../gossip/spambase.data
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
evaluation: {every: 10}
sweep:
  grid:
    gossip.on_receive: [merge_update, update]
  seeds: 5
