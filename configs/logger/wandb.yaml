_about_: Weights & Biases
project: metabelief
entity: null
