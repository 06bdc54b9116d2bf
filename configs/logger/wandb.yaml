_about_: Weights & Biases
project: null  # then WANDB_PROJECT, or else metabelief
entity: null
