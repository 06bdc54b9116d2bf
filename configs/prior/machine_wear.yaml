_target_: metabelief.priors.simulators.machine_wear.MachineWear
_about_: 'keep or replace a machine: 60 states that share two unknowns'
