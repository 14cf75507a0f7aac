# Li, Diao, Chen and He (2022), "Federated Learning on Non-IID Data Silos": four algorithms on two
# splits of Fashion-MNIST. docs/papers.md has the results.
#   fedflock sweep examples/papers/niid_bench.yaml
rounds: 50
data:
  name: fashion-mnist
  partition: {kind: iid, clients: 10}
model: {name: lenet}
client:
  epochs: 10
  batch_size: 64
  optimizer: {kind: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.00001}
federated:
  clients_per_round: all
evaluation: {every: 1}
sweep:
  grid:
    data.partition:
      - {kind: iid, clients: 10}
      - {kind: dirichlet, clients: 10, alpha: 0.5, min_examples: 10}
    federated.algorithm: [fedavg, {kind: fedprox, mu: 0.01}, scaffold, fednova]
