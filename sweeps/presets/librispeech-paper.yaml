# LibriSpeech with 100 h transcribed and 860 h not, at the scale of the BL-JUST paper, for GPUs:
# --set data.source=LibriSpeech/train-clean-100
method: bl-just
data:
  unlabeled: ["{source_folder}/train-clean-360", "{source_folder}/train-other-500"]
  validation: "{source_folder}/dev-clean"
  test: "{source_folder}/test-clean"
model: {name: conformer, width: 512, blocks: 10, heads: 8, kernel: 31, stride: 3, subsampling: stacking}
params:
  epochs: 100
  labeled_batch: 128
  unlabeled_batch: 512
  micro_batch: 32
  precision: bfloat16
  warmup_steps: 5000
  weight_decay: 0.01
  schedule: constant
  augment: 1
  unsupervised_loss: [best-rq, cpc]
  gamma_max: {low: 0.05, high: 0.4}
  alpha: {low: 1e-4, high: 1e-3, log: true}
  rho: {low: 1e-4, high: 1e-3, log: true}
  tau: {low: 1e-5, high: 1e-4, log: true}
  n1: {low: 100, high: 500}
  n2: {low: 200, high: 500}
  n3: {low: 1000, high: 5000}
search:
  trials: 16
  early_stopping: asha
  confirm: {top: 3}
