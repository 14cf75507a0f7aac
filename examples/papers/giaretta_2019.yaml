# Giaretta and Girdzijauskas (2019): Pegasos on a power-law graph, with their two remedies.
# The first setting is that of ../gossip/giaretta_2019.yaml. docs/papers.md has the results.
rounds: 100
data:
  train: ../gossip/spambase.data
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
evaluation: {every: 10}
sweep:
  grid:
    gossip.node: [plain, pass_through, cache_neighbour]
  seeds: 5
