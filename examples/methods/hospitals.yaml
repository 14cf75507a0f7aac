# What personalisation does for the four hospitals of ../hospitals.yaml, which says where their files
# go and whom to credit. Each run's clients.jsonl has each hospital's scores.
#   fedflock sweep examples/methods/hospitals.yaml
rounds: 30
data:
  train:
    - ../processed.cleveland.data
    - ../processed.hungarian.data
    - ../processed.switzerland.data
    - ../processed.va.data
  # The kind of chest pain, the resting ECG, the slope of the ST segment and the thallium scan.
  categorical: [2, 6, 10, 12]
  # Three hospitals grade the disease from 1 to 4, and the Hungarian one does not.
  label_map: {0: 0, 1: 1, 2: 1, 3: 1, 4: 1}
  test_fraction: 0.3
  local_test: own
  standardize: true
model:
  name: logistic
client:
  batch_size: 16
  optimizer: {kind: sgd, lr: 0.02}
federated:
  clients_per_round: 4
evaluation: {every: 10}
sweep:
  grid:
    federated:
      - {algorithm: fedavg}
      - {algorithm: local}
      - {algorithm: pooled}
      - {algorithm: {kind: ditto, lambda: 0.1}}
      - {private_layers: ["*.bias"]}
  seeds: 10
