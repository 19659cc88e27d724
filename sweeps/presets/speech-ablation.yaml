# The BL-JUST paper's ablation, with 1,200 steps for every method and the paper's kind of loss:
# --set data.source=PATH, and --set data.labeled=100 if every clip has a transcript.
method: bl-just
data: {task: transcribe}
model: {name: conformer}
params:
  unsupervised_loss: best-rq
  epochs: 8
  n1: 20
  n2: 120
  n3: 80
  gamma_max: {low: 0.02, high: 0.5, log: true}
search:
  trials: 2
  baselines:
    supervised: {n2: 140, n3: 80}
    pretrain-finetune: {unsupervised_loss: best-rq, n1: 50, n3: 800}
    just: {unsupervised_loss: best-rq, n2: 140, n3: 80, gamma: {low: 0.01, high: 0.3, log: true}}
    alternating: {unsupervised_loss: best-rq, n1: 20, n2: 120, n3: 80}
