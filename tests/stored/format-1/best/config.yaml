name: stored
method: bl-just
seed: 0
data:
  source: digits
  target: label
  labeled: 50
  unlabeled: []
  validation: 100
  test: 0.2
  seed: 0
  group: null
  input: null
  task: null
  image_size: null
  sample_rate: null
  ignore: []
  keep: []
  categorical: []
  decimal: null
  no_label: null
  label_case: null
  refit: false
model:
  init: null
  name: mlp
  hidden: [8]
  dropout: 0.0
  batch_norm: false
params: {labeled_batch: 32, unlabeled_batch: 96, optimizer: adamw, weight_decay: 0.01, warmup_steps: 
    0, clip_norm: 0.0, precision: float32, micro_batch: null, augment: 1.0, flip: false, finetune: 
    end, unsupervised_loss: infonce, temperature: 0.2, mask_start: 0.02, mask_span: 20, codes: 256, 
    epochs: 3, gamma_max: 0.05349548172069554, alpha: 0.012536820368117959, rho: 
    0.00025382858332104354, tau: 0.0018994890191282032, n1: 9, n2: 14, n3: 3}
search:
  trials: 1
  metric: error
  early_stopping: none
  confirm: false
  baselines: []
python_path: []
format_version: 1
data_fingerprint: 7b5316898f02dfcce701ce06e39e4a1c
