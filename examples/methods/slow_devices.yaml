# Fifty phones of very different speeds train at a time, until the accuracy is 80%. FedAvg waits for
# the slowest in each round and FedBuff does not: compare `simulated_seconds` in results.csv.
#   fedflock sweep examples/methods/slow_devices.yaml
rounds: 2000
data:
  name: fashion-mnist
  partition: {kind: dirichlet, clients: 500, alpha: 0.5}
model: {name: mlp}
client:
  batch_size: 20
  optimizer: {kind: sgd, lr: 0.05}
federated:
  clients_per_round: 50
devices:
  examples_per_second: {kind: lognormal, median: 20, sigma: 1}
  download_bytes_per_second: {kind: lognormal, median: 4.0e6, sigma: 0.7}
  upload_bytes_per_second: {kind: lognormal, median: 1.5e6, sigma: 0.7}
evaluation: {every: 5}
stop: {metric: test_accuracy, target: 0.8}
sweep:
  grid:
    federated.algorithm: [fedavg, {kind: fedbuff, buffer: 10}]
  seeds: 3
