# Hegedűs, Danner and Jelasity (2021): logistic regression on 100 nodes. A message carries a quarter
# of the model, and a token account decides when it is sent.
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
  on_receive: update
  node: {kind: partitioned, parts: 4}
  tokens: {kind: randomised, capacity: 20, spread: 10}
  timing: sync
  round_ticks: 100
  delay: {kind: uniform, min: 0, max: 10}
evaluation: {every: 1, node_fraction: 0.1}
