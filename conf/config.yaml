defaults:
  - _self_
  # A choice can override only the groups above it, and read only the choices below it.
  - fusion: tensor
  - protocol: site
  - problem: diagnosis
  - dataset: coupled
  - learner: maml
  - agent: null
  - optional tuned: ${learner}_${protocol}
  - optional tuned@_global_: ${dataset}/${learner}
  - trainer: default
  - logger: csv
  - experiment: null
  - optional problem@_global_: ${problem}/experiment/${experiment}
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0
output_dir: outputs
checkpoint: null # a model.ckpt, or its directory, to evaluate without training

_gpus_by_accelerator: {cpu: null} # for a Slurm job; otherwise one for each device

# gridfd names and fills each job's directory itself.
hydra:
  output_subdir: null
  job:
    name: gridfd
  run:
    dir: ${output_dir}
  sweep:
    dir: ${output_dir}
    subdir: .
  help:
    app_name: gridfd.run
    header: Train and evaluate few-shot fault diagnosis, or situation awareness.
    footer: |-
      == Examples ==
      python -m gridfd.run fusion=tensor learner=maml -m
      python -m gridfd.run fusion=none,tensor learner=cnn,maml experiment=smoke -m
      python -m gridfd.run dataset=records dataset.path=DIRECTORY
      python -m gridfd.run agent=dqn,maac -m
      python -m gridfd.run hydra/launcher=joblib fusion=none,tensor seed=0,1,2 -m
      python -m gridfd.run agent=dqn --help
