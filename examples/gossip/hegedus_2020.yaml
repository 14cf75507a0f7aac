# Hegedűs, Danner and Jelasity (2020): a recommender by matrix factorisation. Each node is a user,
# and `local_rmse` scores it on a tenth of its own ratings.
# Put ratings.dat here, from https://files.grouplens.org/datasets/movielens/ml-1m.zip.
rounds: 100
data:
  train: ratings.dat
  holds: ratings
  test_fraction: 0.1
  local_test: own
model:
  name: {kind: matrix_factorisation, rank: 5, lr: 0.001, lambda: 0.1}
gossip:
  topology: {kind: regular, degree: 20}
  protocol: push
  on_receive: merge_update
  timing: sync
  round_ticks: 100
  delay: {kind: uniform, min: 0, max: 10}
evaluation: {every: 1, node_fraction: 0.1}
