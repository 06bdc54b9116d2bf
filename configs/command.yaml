# What every command starts from. Its own keys and defaults are its Settings class.
defaults:
  - override hydra/hydra_logging: disabled
  - override hydra/job_logging: disabled
  - _self_

hydra:
  output_subdir: null
  job:
    chdir: false
