# McMahan's two-layer network on Fashion-MNIST, which is downloaded once.
rounds: 100
data:
  name: fashion-mnist
  partition: {kind: iid, clients: 100}
model:
  name: mlp
client:
  batch_size: 10
  optimizer: {kind: sgd, lr: 0.05}
federated:
  clients_per_round: 10
