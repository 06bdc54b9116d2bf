_target_: metabelief.training.trainer.Hardware
_about_: one process on the CPU
