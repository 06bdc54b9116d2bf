_target_: metabelief.planners.scores.baselines.Random
_about_: any allowed action
