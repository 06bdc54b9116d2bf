_target_: metabelief.planners.scores.baselines.Greedy
_about_: the best action if the posterior mean were the truth
