_target_: metabelief.training.trainer.Hardware
_about_: one GPU, fed by worker processes
accelerator: gpu
mixed_precision: true
workers: 4
