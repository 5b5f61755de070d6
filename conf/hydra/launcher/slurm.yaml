# submitit_slurm with gridfd's defaults. A job that is pre-empted or runs out of time is requeued, and resumes.
defaults: [submitit_slurm, _self_]

submitit_folder: ${hydra.sweep.dir}/slurm/${now:%Y%m%d-%H%M%S-%f}/%j
nodes: ${oc.select:trainer.num_nodes,1}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${oc.select:_gpus_by_accelerator.${trainer.accelerator},${trainer.devices}}
cpus_per_task: 2
mem_gb: 8
timeout_min: 240
max_num_timeout: 20
setup:
  - export OMP_NUM_THREADS=${hydra.launcher.cpus_per_task}
  # Otherwise a DDP job's tasks could wait for a failed task, holding their GPUs.
  - export SLURM_KILL_BAD_EXIT=1
