_target_: metabelief.planners.baselines.Random
_about_: any allowed action
