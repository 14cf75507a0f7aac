# After Koloskova and others (2020): logistic regression on 100 nodes, each of which mixes the models
# that have come, trains, and sends to all 20 of its neighbours.
# Put spambase.data here, from https://archive.ics.uci.edu/dataset/94/spambase.
rounds: 100
data:
  train: spambase.data
  test_fraction: 0.1
  standardize: true
  partition: {kind: iid, clients: 100}
model:
  name: logistic
client:
  batch_size: 32
  optimizer: {kind: sgd, lr: 0.1, weight_decay: 0.01}
gossip:
  topology: {kind: regular, degree: 20}
  protocol: all_to_all
  on_receive: merge_update
  mixing: uniform
  timing: async
  round_ticks: 100
evaluation: {every: 1, node_fraction: 0.1}
