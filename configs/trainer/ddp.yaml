_target_: metabelief.training.trainer.Hardware
_about_: several processes, on GPUs if there are any
accelerator: auto
devices: 2
mixed_precision: true
